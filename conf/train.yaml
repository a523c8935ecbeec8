# `--help` and docs/settings.md explain each key.
defaults:
  - common
  - _self_
  - prefill: none  # before the recipe, which may choose these two
  - schedule: constant
  - recipe: basic  # the papers' models choose their own
  - model: mswtn
  - size: paper
  - optional model_size@model: ${model}_${size}
  - dataset: demo
  - mask: large
  - augment: none
  - discriminator_augment: none
  - ablation: none
  - protocol: quick
  - cluster: local
  - trainer: default
  - callbacks: none
  - logger: csv
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

run_dir: null
name: null
notes: null
study: null
init_from: null
init_key: null
init_only: []
init_strict: true
init_keep: []
freeze: []
module: {_target_: null}
seed: 0
image_size: 256
epochs: null
crop: resized
zoom: 1.0
flip: true
mask: {avoid: null}
max_unreadable: null
allow_changed_data: false
allow_changed_code: false

# Each recipe sets these.
steps: 100000
batch_size: 16
vgg: vgg16
composited: true
ema_half_life: 0
clip_norm: null

precision: auto
compile: auto
cuda_graphs: auto
micro_batch_size: null
activation_checkpointing: false
deterministic: false

log_every: null
val_every: 5000
val_images: 256
test_images: null
monitor: psnr
checkpoint_every: 5000
checkpoint_minutes: 30
keep_checkpoints: 2
