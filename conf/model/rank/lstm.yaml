_target_: foretick.models.ranking.lstm.Lstm
name: lstm
lags: 5 # the input sequence length, in dates
layers: 1 # stacked LSTM layers
units: 32 # hidden units per LSTM layer
dropout: 0.0 # the dropout probability after each LSTM layer
learning_rate: 0.0005 # of the Adam optimiser
batch_size: 512
epoch_size: 100000 # an epoch is a random sample of at most this many windows
epochs: 20 # the maximum per fit
patience: 3 # stop after this many epochs without improvement; null: run all epochs, with no holdout
holdout: 0.1 # the latest fraction of the training dates, held out for early stopping
device: cpu # where to train: cpu, cuda, or auto: cuda for a large workload if it is available, and otherwise cpu
feature_groups: null # a list from returns, trend, volatility, market, range, candles, volume; null: all
window: null # fit on the last N dates; null: on all
space:
  lags: {low: 2, high: 20, log: true, baseline: 2}
  units: {low: 8, high: 64, log: true, baseline: 8}
  dropout: {low: 0.0, high: 0.4, step: 0.1}
  learning_rate: {low: 0.0001, high: 0.005, log: true, baseline: 0.0001}
