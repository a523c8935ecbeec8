loss:
  _target_: inpaintlab.losses.Relativistic
