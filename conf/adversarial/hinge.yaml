loss:
  _target_: inpaintlab.losses.Hinge
