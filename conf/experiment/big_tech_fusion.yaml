# @package _global_
# ARIMA, GARCH, an LSTM, a random forest and their fusion on ten years of AAPL, GOOG and AMZN (Du, 2024).
defaults:
  - override /data: yahoo

data:
  symbol: [AAPL, GOOG, AMZN]
  start: "2014-01-02"
  end: "2024-03-20"
  adjust: false

backtest:
  test: 515 # the last fifth
  validation: 252

tracking:
  experiment: big_tech_fusion

plan:
  - diagnose
  - train backtest.mode=rolling,fixed model.p=1 model.d=1 model.q=1 tracking.run_name=arima_111
  - train backtest.mode=rolling,fixed model.p=auto model.d=auto model.q=auto model.selection=aic_stepwise tracking.run_name=arima_auto
  - train backtest.mode=rolling,fixed model=garch target=volatility model.p=auto model.q=auto
  # The paper's random forest and LSTM, which are trained on price levels.
  - >-
    train backtest.mode=rolling,fixed model=random_forest model.inputs=levels model.indicators=true model.lags=1
    model.max_depth=null model.min_samples_leaf=1 model.max_features=1.0 model.max_samples=1.0
    tracking.run_name=forest_paper
  - >-
    train backtest.mode=rolling,fixed model=lstm model.layers=2 model.units=50 model.dense=25 model.dropout=0.2
    model.inputs=levels model.learning_rate=0.001 model.refit_shrinkage=false tracking.run_name=lstm_paper
  # The same models with foretick's defaults, which train on price changes.
  - train backtest.mode=rolling,fixed model=random_forest model.indicators=true model.max_staleness=0
  - train backtest.mode=rolling,fixed model=lstm model.refit_shrinkage=false
  - >-
    train backtest.mode=rolling,fixed hybrid=fusion hybrid.mean.q=1 hybrid.learner.layers=2 hybrid.learner.units=50
    hybrid.learner.dense=25 hybrid.learner.dropout=0.2 hybrid.learner.refit_shrinkage=false hybrid.rerank_fraction=0
