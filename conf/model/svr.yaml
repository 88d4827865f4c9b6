_target_: foretick.models.svr.Svr
name: svr
kernel: rbf # rbf, linear, poly or sigmoid
C: 0.1 # the penalty on errors beyond epsilon
epsilon: 0.5 # errors below this have no penalty; in standard deviations of a one-bar change
gamma: scale # a number, or scale: 1 / (input count x input variance)
degree: 3 # of the poly kernel
coef0: 0.0 # the constant of the poly and sigmoid kernels
working_set: true # solve for the rows near the boundary of the epsilon tube first, which is faster
lags: 5 # the number of past target values used as inputs
inputs: changes # scale-free changes, or levels: the target itself, min-max scaled
indicators: false # true, or a list from sma, ema, bollinger, rsi, macd, atr, volume
window: 2000 # fit on the last N bars, since the fit time is quadratic in N; null: on all
space:
  kernel: {choices: [rbf, linear, poly, sigmoid]}
  C: {low: 0.001, high: 10.0, log: true, baseline: 0.001}
  epsilon: {low: 0.05, high: 1.5, log: true, baseline: 0.05}
  gamma: {low: 0.001, high: 1.0, log: true, baseline: 0.001, when: {kernel: [rbf, poly, sigmoid]}}
  lags: {low: 1, high: 20, baseline: 1}
