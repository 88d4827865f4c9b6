_target_: foretick.models.lightgbm.Lightgbm
name: lightgbm
n_estimators: 100 # the maximum number of trees; boosting stops when no split reaches min_split_gain
learning_rate: 0.1 # the shrinkage of each tree
num_leaves: 4 # the maximum number of leaves in a tree
min_child_samples: 50 # the minimum number of bars in a leaf
min_split_gain: 5.0 # the minimum decrease in squared error for a split; in variances of a one-bar change
subsample: 1.0 # the fraction of the training bars that each tree is fitted to
colsample_bytree: 1.0 # the fraction of the inputs that each tree considers
reg_lambda: 0.0 # the L2 penalty on leaf values
max_bin: 31 # the maximum number of bins per input
lags: 5 # the number of past target values used as inputs
inputs: changes # scale-free changes, or levels: the target itself, min-max scaled
indicators: false # true, or a list from sma, ema, bollinger, rsi, macd, atr, volume
window: null # fit on the last N bars; null: on all
space:
  learning_rate: {low: 0.01, high: 0.3, log: true, baseline: 0.01}
  num_leaves: {low: 2, high: 16, log: true, baseline: 2}
  min_child_samples: {low: 10, high: 500, log: true, baseline: 500}
  min_split_gain: {low: 2.0, high: 50.0, log: true, baseline: 50.0}
  lags: {low: 1, high: 20, baseline: 1}
