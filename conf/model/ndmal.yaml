# @package _global_
defaults:
  - override /recipe: ndmal

model:
  _target_: inpaintlab.generators.ndmal.NDMAL
  widths: [8, 16, 32, 64, 128]
  bottleneck: 4
  heads: 8
  deformable: true
  nested: true
  attention: cross  # cross, or self-attention on the encoder or the decoder
