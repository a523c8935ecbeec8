affine:
  _target_: albumentations.Affine
  scale: [0.9, 1.2]
  rotate: [-15, 15]
  keep_ratio: true
  border_mode: 4  # mirrors the photo into the corners
  p: 0.8
