_target_: foretick.models.ranking.ridge.Ridge
name: ridge
alpha: 0.2 # the L2 penalty per training row, on features of unit variance
feature_groups: null # a list from returns, trend, volatility, market, range, candles, volume; null: all
window: null # fit on the last N dates; null: on all
space:
  alpha: {low: 0.001, high: 30.0, log: true, baseline: 30.0}
