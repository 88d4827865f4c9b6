_target_: foretick.models.ranking.sklearn.Sklearn
name: sklearn
estimator: sklearn.linear_model.BayesianRidge # a regressor or Pipeline of scikit-learn, or lightgbm.LGBMRegressor
params: {} # its arguments, as in model.params.alpha=0.1; a Pipeline's step takes model.params.STEP__alpha=0.1
max_rows: 500000 # fit on a random sample of at most this many rows; null: on all
feature_groups: null # a list from returns, trend, volatility, market, range, candles, volume; null: all
window: null # fit on the last N dates; null: on all
space: # add ranges as in model.space.params.alpha={low:0.001,high:1,log:true}
  window: {choices: [null, 1000, 500, 250]}
