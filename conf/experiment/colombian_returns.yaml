# @package _global_
# ARIMA, SVR and their residual hybrid on the daily and cumulative returns of four Colombian shares.
defaults:
  - override /data: yahoo

data:
  symbol: [CIB, EC, AVAL, TGLS]
  start: "2018-04-04" # the last four years
  end: "2022-04-04" # the last date of the paper's descriptive statistics
  adjust: false

target: return

backtest:
  test: 0.1
  validation: 201 # a fifth

sweep:
  selection: best # as in the paper

tracking:
  experiment: colombian_returns

plan:
  - diagnose data.start=null data.suspended=keep # the paper's table counts days without a trade
  - >-
    train target=return,cumulative_return backtest.mode=rolling,fixed model.p=auto model.q=auto model.selection=aic
  - sweep target=return,cumulative_return backtest.mode=rolling,fixed model=svr sweep.trials=20
  - >-
    sweep target=return,cumulative_return backtest.mode=rolling,fixed hybrid=arima_svr hybrid.base.p=auto
    hybrid.base.d=null hybrid.base.q=auto hybrid.base.selection=aic sweep.trials=20
