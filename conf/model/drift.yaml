_target_: foretick.models.drift.Drift
name: drift
space: {}
