_target_: inpaintlab.training.loggers.Wandb  # keys that you add go to wandb.init
# Each null follows W&B's own variables and files first.
project: null  # or else inpaintlab
entity: null
name: null  # or else `name`, or the run folder's
group: null  # or else `study`, or one group for each sweep
tags: []
mode: null  # online, offline or disabled
upload_weights: false
