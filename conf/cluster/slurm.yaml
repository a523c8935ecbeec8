# @package _global_
defaults:
  - override /hydra/launcher: submitit_slurm

cluster: slurm
hydra:
  launcher:  # nodes, GPUs and CPUs follow `nodes` and `devices`
    name: inpaintlab
    timeout_min: 1440
    signal_delay_s: 120
    max_num_timeout: 1000
    stderr_to_stdout: true
