# @package _global_
# Runs the cells of a sweep side by side on this machine: see docs/sweeps.md.
cluster:
  name: gpus
  cells_per_gpu: 1  # more than 1 packs small cells onto each GPU
