defaults:
  - /model@first: garch
  - /model@second: har
  - _self_

_target_: foretick.hybrids.blend.Blend
name: garch_har
weight: cv # weight of the variance of `first` in [0, 1], or the method that chooses it: grid, optimize, cv or bayes
holdout: 1000 # maximum number of out-of-sample forecasts from which `weight` is chosen
space:
  weight: {low: 0.0, high: 1.0}
