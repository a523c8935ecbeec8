# `--help` and docs/settings.md explain each key.
defaults:
  - common
  - _self_
  - dataset: null
  - protocol: quick
  - cluster: local
  - logger: csv  # or wandb
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

# What to score: one of these four.
checkpoint: null
predictions: null
baseline: null
inpainter: {_target_: null}
name: null

images: null
masks: null
hole: white
labels: null
pair: null
merge: false
clean: null
value_range: null
image_size: null
max_images: null
write_inputs: false
batch_size: 16
output: null
