_target_: foretick.models.garch.Garch
name: garch
p: 1 # lagged shocks, or auto: selected by AIC at every fit
q: 1 # lagged variances, or auto
max_order: 3 # the maximum p or q that auto tries
variant: garch # or gjr or egarch, which add an asymmetric response to negative returns
distribution: normal # the distribution of the shocks: normal or t
space:
  p: {low: 1, high: 3}
  q: {low: 1, high: 3}
  variant: {choices: [garch, gjr, egarch]}
  distribution: {choices: [normal, t]}
