loss:
  _target_: inpaintlab.losses.HoleNonSaturating
