_target_: foretick.models.ranking.lightgbm.Lightgbm
name: lightgbm
n_estimators: 60 # the number of trees
learning_rate: 0.05 # the shrinkage of each tree
num_leaves: 16 # the maximum number of leaves in a tree
min_child_samples: 1000 # the minimum number of rows in a leaf
subsample: 1.0 # the fraction of the rows that each tree is fitted to
colsample_bytree: 0.4 # the fraction of the inputs that each tree considers
reg_lambda: 0.0 # the L2 penalty on leaf values
max_bin: 31 # the maximum number of bins per input
ridge_weight: 0.7 # boosting starts from this multiple of a ridge regression's score; 0: from zero
ridge_alpha: 0.2 # the penalty of that regression
tree_features: 24 # the trees use this many library features, those with the largest ridge coefficients; null: all
threads: 1 # of each fit; it does not change the result
feature_groups: null # a list from returns, trend, volatility, market, range, candles, volume; null: all
window: null # fit on the last N dates; null: on all
space:
  learning_rate: {low: 0.01, high: 0.2, log: true, baseline: 0.01}
  num_leaves: {low: 4, high: 64, log: true, baseline: 4}
  min_child_samples: {low: 50, high: 5000, log: true, baseline: 5000}
  colsample_bytree: {low: 0.2, high: 0.8, step: 0.1}
  ridge_weight: {low: 0.0, high: 1.0, step: 0.1, baseline: 1.0}
  ridge_alpha: {low: 0.01, high: 10.0, log: true, baseline: 10.0}
