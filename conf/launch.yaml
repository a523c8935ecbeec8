# What a launcher sees of a sweep: the number of a cell whose settings are already resolved.
defaults:
  - _self_
  - cluster: local
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

cell: 0
hydra:
  output_subdir: null
