_target_: foretick.models.ets.Ets
name: ets
error: auto # add or mul; auto: selected by AICc, as are trend, damped and season
trend: auto # none, add or mul; auto tries none and, for a level, add
damped: auto # true or false: whether the trend decays over the horizon
season: auto # none, add or mul
period: auto # bars in one seasonal cycle; auto: detected in the training bars, up to 60
space:
  error: {choices: [auto, add, mul], when: {target: [close, cumulative_return]}}
  trend: {choices: [auto, none, add], baseline: none}
  damped: {choices: [true, false], first: true, when: {trend: [add]}}
  season: {choices: [auto, none, add], baseline: none}
