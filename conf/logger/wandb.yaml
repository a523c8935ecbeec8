name: wandb
project: inpaintlab
entity: null
tags: []
mode: null  # online or offline; null follows WANDB_MODE
upload_weights: false
