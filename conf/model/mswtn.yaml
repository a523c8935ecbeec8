# @package _global_
defaults:
  - override /recipe: mswtn

model:
  _target_: inpaintlab.generators.mswtn.MSWTN
  widths: [64, 128, 192]  # of the head and the tail; the last is the first transformer stage's
  depths: [2, 3, 4, 3, 2]
  refinement_widths: [64, 128, 256, 512, 512]
  windows: [4, 8, 16]
  head_width: 32
  mlp_ratio: 2
  fusion: psa  # psa, conv or none
  mask_update: selective  # selective or window
