defaults:
  - /model@base: arima
  - /model@residual: svr
  - _self_

_target_: foretick.hybrids.residual.Residual
name: arima_svr
space: {}
