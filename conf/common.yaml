# `--help` and docs/settings.md explain each key.
# Settings that training and evaluation share.
accelerator: auto
devices: 1
nodes: 1
workers: null
hang_minutes: 10
runs: runs
allow_class: null
restart: false
allow_large_holes: false
pretrained:
  vgg16: null
  vgg19: null
  alexnet: null
  resnet18: null
  resnet50: null
  resnet50_ade20k: null
  inception: null
  dinov2: null

hydra:
  output_subdir: null
  job:
    name: ${hydra.job.config_name}
    chdir: false
  # Empty leaves the folders to `run_dir` or `output`, or has them named after the settings.
  run: {dir: ""}
  sweep: {dir: "", subdir: ""}
  help:
    header: ""
    footer: --hydra-help lists Hydra's own groups.
