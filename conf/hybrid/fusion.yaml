defaults:
  - /model@mean: arima
  - /model@volatility: garch
  - /model@ranker: random_forest
  - /model@learner: lstm
  - _self_

_target_: foretick.hybrids.fusion.Fusion
name: fusion
top: 10 # number of top-ranked features that `learner` gets, in addition to the other three models' forecasts
folds: 3 # number of segments of the training window that `ranker` forecasts out of sample
rerank_fraction: 0.2 # `ranker` is refitted once this fraction of the training window is new; 0: at every refit
space:
  top: {low: 2, high: 14}
