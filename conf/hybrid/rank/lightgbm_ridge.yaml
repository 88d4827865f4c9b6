defaults:
  - /model@first: rank/lightgbm
  - /model@second: rank/ridge
  - _self_

_target_: foretick.models.ranking.blend.Blend
name: lightgbm_ridge
weight: 0.5 # the weight of `first`, from 0 to 1; both scores are standardised within each date
space:
  weight: {low: 0.0, high: 1.0, step: 0.1}
