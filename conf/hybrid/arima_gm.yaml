defaults:
  - /model@first: arima
  - /model@second: gm21
  - _self_

_target_: foretick.hybrids.blend.Blend
name: arima_gm
weight: grid # weight of `first` in [0, 1], or the method that chooses it at each fit: grid, optimize, cv or bayes
holdout: 500 # maximum number of out-of-sample forecasts from which `weight` is chosen
space:
  weight: {low: 0.0, high: 1.0, baseline: 1.0}
