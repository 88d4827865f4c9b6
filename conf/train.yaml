defaults:
  - _self_
  - data: sp500
  - model: arima
  - hybrid: none
  - strategy: none
  - engine: local
  - experiment: null

target: close # close, return, log_return, cumulative_return or volatility; rank: score a universe of symbols
horizon: 1 # bars ahead; every step is forecast and scored

backtest:
  test: null # a bar count (500 or 500bars), a fraction or a start date; null: a fifth of the bars, at most 252
  validation: null # the span before the test span; null: as for test, or up to 1008 bars of a long history
  refit_every: null # bars between refits; null: a twelfth of the validation span, at most 21 if that is null too
  validation_refit_every: null # the same within the validation span; null: refit_every, or a twelfth of the span
  window: null # fit on the last N bars; null: on all earlier bars
  mode: rolling # rolling: every bar is an origin; fixed: one origin for each span
  level: 0.9 # the nominal coverage of the prediction intervals
  var_levels: [0.975, 0.99] # of the value-at-risk and expected shortfall over the whole horizon; []: none

tracking:
  experiment: foretick
  run_name: null # null: derived from the model and the symbol

seed: 0
output_dir: null # also write the run's files to this directory
plan: [] # in a preset: commands to run in order; their runs are then compared
