# @package _global_
# ARIMA, the corrected GM(2,1), their blend and an LSTM on 108 monthly closes of Ping An.
defaults:
  - override /data: akshare

data:
  symbol: "601318"
  start: "2016-01-01"
  end: "2024-12-31"
  interval: monthly
  adjust: false

backtest:
  test: "2023-12-01" # the last 13 months
  validation: 13

sweep:
  selection: best # for comparison with the paper's order selection methods

tracking:
  experiment: ping_an_monthly

plan:
  - diagnose
  # The paper's order, then its four order selection methods with d=2.
  - train backtest.mode=rolling,fixed model.p=2 model.d=2 model.q=4 tracking.run_name=arima_224
  - train backtest.mode=rolling,fixed model.p=auto model.d=2 model.q=auto model.selection=acf,aic,bic,cv
  - sweep backtest.mode=rolling,fixed model=arima sweep.sampler=grid tracking.run_name=arima_tuned
  - train backtest.mode=rolling,fixed model=gm21
  # The paper's weight, then its four weight selection methods.
  - >-
    train backtest.mode=rolling,fixed hybrid=arima_gm hybrid.first.p=2 hybrid.first.d=2 hybrid.first.q=4
    hybrid.weight=0.11,grid,optimize,cv,bayes
  - >-
    train backtest.mode=rolling,fixed model=lstm model.layers=2 model.units=50 model.dense=25 model.inputs=levels
    model.lags=12 model.batch_size=12 model.learning_rate=0.001 model.epochs=100 model.patience=null
    tracking.run_name=lstm_paper
  - train backtest.mode=rolling,fixed model=lstm model.refit_shrinkage=false
