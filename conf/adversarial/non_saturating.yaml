loss:
  _target_: inpaintlab.losses.NonSaturating
