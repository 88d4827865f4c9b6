_target_: foretick.models.sklearn.Sklearn
name: sklearn
estimator: sklearn.linear_model.BayesianRidge # a regressor or Pipeline of scikit-learn, or lightgbm.LGBMRegressor
params: {} # its arguments, as in model.params.alpha=0.1; a Pipeline's step takes model.params.STEP__alpha=0.1
lags: 5 # the number of past target values used as inputs
inputs: changes # scale-free changes, or levels: the target itself, min-max scaled
indicators: false # true, or a list from sma, ema, bollinger, rsi, macd, atr, volume
window: null # fit on the last N bars; null: on all
space: # add ranges as in model.space.params.alpha={low:0.001,high:1,log:true}
  lags: {low: 1, high: 20, baseline: 1}
