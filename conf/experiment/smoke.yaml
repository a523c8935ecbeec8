# @package _global_
# A tiny GAN, trained and tested in seconds on a CPU. It needs no data and downloads nothing.
defaults:
  - override /model: ndmal
  - override /size: tiny
  - override /recipe: basic

image_size: 32
batch_size: 4
steps: 20
val_every: 10
val_images: 8
test_images: 8
