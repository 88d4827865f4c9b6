_target_: foretick.models.arima.Arima
name: arima
p: 1 # autoregressive lags, or auto
d: null # differences: 0, 1, 2 or auto; null: 1 for a level, 0 for a return
q: 0 # moving-average lags, or auto
mean: true # estimate a mean; it applies at d=0, since differencing removes it
drift: false # estimate a change per bar; it applies at d=0 and d=1
selection: null # for p=auto or q=auto: acf, aic, bic, aic_stepwise, bic_stepwise or cv; null: bic_stepwise
max_order: 4 # the maximum p or q that auto tries
unit_root_test: null # for d=auto: kpss or adf; null: kpss
seasonal_order: null # [P,D,Q,s]: seasonal AR lags, differences and MA lags, and the period in bars
regressors: false # regress on data.features, as known at the origin
space:
  p: {low: 0, high: 4, baseline: 0}
  d: {low: 0, high: 2, first: 1, baseline: 1, when: {target: [close, cumulative_return]}}
  q: {low: 0, high: 4, baseline: 0}
