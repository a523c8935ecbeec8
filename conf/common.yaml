# Settings that training and evaluation share.
accelerator: auto  # auto, cpu or cuda
devices: 1  # on each node
nodes: 1
workers: null  # loader processes for each device; null is up to 8 on a GPU and none on a CPU
hang_minutes: 10  # a job that finishes no batch for this long is ended; null never ends one
runs: runs  # where folders that are not named go
allow_class: null  # the class, or a list of those, of your own that a run's files may build
restart: false  # set aside the run or the results in the folder, and begin again
allow_large_holes: false  # accept mask files that look inverted, as those for outpainting do
pretrained:  # a file for each network that is not to be downloaded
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
