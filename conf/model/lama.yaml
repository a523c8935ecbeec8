# @package _global_
defaults:
  - override /recipe: lama

model:
  _target_: inpaintlab.generators.lama.LaMa
  width: 64  # of the first layer; the blocks have eight times as many channels
  blocks: 9  # Big LaMa has 18
