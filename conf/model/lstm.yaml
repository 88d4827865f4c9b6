_target_: foretick.models.lstm.Lstm
name: lstm
layers: 1 # stacked LSTM layers
units: 32 # hidden units per LSTM layer
dense: 16 # units of the linear layer before the output; 0: none
dropout: 0.0 # the dropout probability after each LSTM layer
lags: 20 # the input sequence length, in bars
learning_rate: 0.005 # of the Adam optimiser
batch_size: 32
epochs: 50 # the maximum per fit
patience: 10 # stop after this many epochs without improvement; null: run all epochs, with no holdout
refit_patience: 1 # the patience of a refit, which starts from the previous fit's weights
refit_epoch_size: 6000 # the maximum number of windows, sampled at random, in each epoch of a refit; null: all
refit_shrinkage: true # a refit first scales the previous output by the factor in [0, 1] that best fits the holdout
min_improvement: 0.005 # the relative decrease in holdout loss that counts as an improvement
holdout: 0.15 # the latest fraction of the training window, held out for early stopping
device: cpu # where to train: cpu, cuda, or auto: cuda for a large workload if it is available, and otherwise cpu
inputs: changes # scale-free changes, or levels: the target itself, min-max scaled
indicators: false # true, or a list from sma, ema, bollinger, rsi, macd, atr, volume
window: null # fit on the last N bars; null: on all
space:
  layers: {low: 1, high: 2}
  units: {low: 8, high: 64, log: true, baseline: 8}
  dense: {choices: [0, 16, 25]}
  dropout: {low: 0.0, high: 0.4, step: 0.1}
  lags: {low: 5, high: 50, log: true, baseline: 5}
  learning_rate: {low: 0.0003, high: 0.02, log: true, baseline: 0.0003}
  batch_size: {choices: [16, 32, 64, 128], baseline: 128}
