_target_: foretick.models.gm21.Gm21
name: gm21
window: 60 # the maximum number of bars to which the curve is fitted at each origin
correction: 3 # add the mean of this many latest residuals; 0: none
guard: 4.0 # fall back to the last close beyond this many standard deviations; null: no limit
space:
  window: {low: 6, high: 120, log: true, baseline: 120}
  correction: {low: 0, high: 5, baseline: 1}
