defaults:
  - /model@base: arima
  - /model@residual: lstm
  - _self_

_target_: foretick.hybrids.residual.Residual
name: arima_lstm
space: {}
