_target_: foretick.models.random_forest.RandomForest
name: random_forest
n_estimators: 100 # the number of trees
max_depth: 6 # null: no limit
min_samples_leaf: 20 # the minimum number of distinct bars in a leaf
max_features: 0.5 # the fraction of the inputs that each split considers
max_samples: 0.3 # the size of each tree's bootstrap sample, as a fraction of the training bars
max_staleness: 0.1 # a refit keeps the trees that miss at most this fraction of the training bars; 0: it keeps none
lags: 5 # the number of past target values used as inputs
inputs: changes # scale-free changes, or levels: the target itself, min-max scaled
indicators: false # true, or a list from sma, ema, bollinger, rsi, macd, atr, volume
window: null # fit on the last N bars; null: on all
space: # 200 full trees of depth 9 are saved in 4.5 MB
  n_estimators: {low: 50, high: 200, step: 50}
  max_depth: {low: 2, high: 9, baseline: 2}
  min_samples_leaf: {low: 5, high: 200, log: true, baseline: 200}
  max_features: {low: 0.1, high: 1.0, baseline: 0.1}
  lags: {low: 1, high: 20}
