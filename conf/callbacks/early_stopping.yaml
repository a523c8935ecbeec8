early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val/psnr
  mode: max
  patience: 5  # validations
  min_delta: 0.0
