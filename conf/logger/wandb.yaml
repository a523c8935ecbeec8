_target_: inpaintlab.training.loggers.Wandb  # keys that you add go to wandb.init
project: inpaintlab
entity: null
name: null  # null is the run folder's name
group: null  # null is `study`
tags: []
mode: null  # online or offline; null follows WANDB_MODE
upload_weights: false
