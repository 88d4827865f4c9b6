_target_: foretick.models.ridge.Ridge
name: ridge
alpha: auto # the L2 penalty, or auto: each fit chooses it by leave-one-out cross-validation
lags: 5 # the number of past target values used as inputs
inputs: changes # scale-free changes, or levels: the target itself, min-max scaled
indicators: false # true, or a list from sma, ema, bollinger, rsi, macd, atr, volume
window: null # fit on the last N bars; null: on all
space:
  alpha: {low: 1.0, high: 1000000.0, log: true, baseline: 1000000.0}
  lags: {low: 1, high: 20, baseline: 1}
