format_version: 1
accelerator: cpu
devices: 1
nodes: 1
workers: null
runs: /tmp/format1/runs
allow_class: null
pretrained:
  vgg16: null
  vgg19: null
  alexnet: null
  inception: null
  dinov2: null
cluster: local
protocol:
  name: quick
  masks:
    large:
      _target_: inpaintlab.masks.FreeForm
      half_rectangles:
      - 0
      - 5
      full_rectangles:
      - 0
      - 0
      strokes:
      - 0
      - 9
      ratio:
      - 0.0
      - 0.9
      band: null
  bands: []
  metrics:
  - psnr
  - ssim
  - l1
  - hole_psnr
  - hole_l1
  composited: true
  seed: 0
batch_size: 2
labels:
  model: troublesome
  size: tiny
  recipe: reconstruction
  dataset: folder
  mask: large
  ablation: none
model:
  _target_: troublesome.Troublesome
  trouble: none
size:
  discriminator_width: 4
dataset:
  _target_: inpaintlab.data.datasets.folder
  root: /tmp/format1/three
  val_fraction: 0.1
  val_list: /tmp/format1/list.txt
mask:
  _target_: inpaintlab.masks.FreeForm
  half_rectangles:
  - 0
  - 5
  full_rectangles:
  - 0
  - 0
  strokes:
  - 0
  - 9
  ratio:
  - 0.0
  - 0.9
  band: null
losses:
  l1:
    weight: 1.0
    _target_: inpaintlab.losses.L1
    all_stages: true
  rms:
    weight: 0.0
    _target_: inpaintlab.losses.RootMeanSquare
    all_stages: true
optimizer:
  _target_: torch.optim.Adam
  lr: 0.001
  betas:
  - 0.9
  - 0.99
  fused: true
discriminator: null
discriminator_optimizer: null
adversarial: null
schedule: {}
logger:
  name: csv
run_dir: /tmp/format1/runs/listed
study: null
init_from: null
seed: 0
image_size: 32
zoom: 1.0
flip: true
max_unreadable: null
allow_changed_data: false
steps: 4
vgg: vgg16
composited: true
ema_half_life: 10000.0
clip_norm: null
precision: auto
compile: auto
micro_batch_size: null
activation_checkpointing: false
deterministic: false
log_every: null
val_every: 5000
val_images: 256
test_images: null
monitor: psnr
checkpoint_every: 5000
checkpoint_minutes: 30.0
keep_checkpoints: 0
