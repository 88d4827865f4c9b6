defaults:
  - train
  - _self_

sweep:
  trials: null # the total, including trials from earlier runs of this sweep; null: 30, or the whole grid
  timeout: null # seconds after which no more trials start
  metric: null # a validation metric; null: rmse, or qlike for target=volatility
  selection: one_se # one_se: the most conservative trial within one standard error of the best; best: the best metric
  sampler: tpe # tpe, grid or random
  models: [] # models or hybrids to choose among, such as [arima,svr,arima_svr]
  batch: 8 # concurrent trials per study; raise it to use more workers on one symbol
  prune: true # stop a slow model's trial early once its loss is clearly worse
  trial_timeout: null # seconds after which a trial is stopped and counted as failed
  storage: null # a database URL for the studies; null: files in the workspace
