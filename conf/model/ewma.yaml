_target_: foretick.models.ewma.Ewma
name: ewma
decay: 0.94 # the factor by which a squared return's weight shrinks at each bar
space:
  decay: {low: 0.8, high: 0.995}
