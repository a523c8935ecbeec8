format_version: 2
accelerator: cpu
devices: 1
nodes: 1
workers: null
hang_minutes: 10.0
runs: /tmp/format2/runs
allow_class: null
pretrained:
  vgg16: null
  vgg19: null
  alexnet: null
  resnet18: null
  resnet50: null
  resnet50_ade20k: null
  inception: null
  dinov2: null
cluster: local
restart: false
allow_large_holes: false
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
  extra_metrics: null
  composited: true
  seed: 0
  own_masks: null
batch_size: 2
model:
  _target_: inpaintlab.generators.ndmal.NDMAL
  widths:
  - 4
  - 4
  - 4
  bottleneck: 1
  heads: 2
  deformable: true
  nested: true
  attention: cross
prefill: {}
losses:
  l1:
    weight: 1.0
    _target_: inpaintlab.losses.L1
    all_stages: true
optimizer:
  _target_: torch.optim.Adam
  lr: 0.001
  betas:
  - 0.5
  - 0.99
  fused: true
discriminator:
  _target_: inpaintlab.discriminators.PatchGAN
  width: 1
discriminator_optimizer:
  _target_: null
  lr: 0.0002
discriminator_augment: {}
adversarial:
  loss:
    _target_: inpaintlab.losses.Hinge
  weight: 0.01
  r1_gamma: 0.0
  r1_every: 16
  ramp: null
  r1_of: null
schedule: {}
seed: 0
image_size: 32
vgg: vgg16
composited: true
ema_half_life: 10000.0
clip_norm: null
freeze: []
sums_stages: false
precision: auto
compile: auto
cuda_graphs: auto
micro_batch_size: null
activation_checkpointing: false
labels:
  model: ndmal
  size: tiny
  recipe: basic
  dataset: folder
  mask: large
  ablation: none
size:
  discriminator_width: 4
dataset:
  _target_: inpaintlab.data.datasets.folder
  root: /tmp/format2/three
  val_fraction: 0.1
  val_list: null
  train_list: null
  pair: null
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
trainer:
  profiler: null
  fast_dev_run: null
  detect_anomaly: null
  max_time: null
  benchmark: null
  num_sanity_val_steps: null
  enable_progress_bar: null
  enable_model_summary: null
callbacks: {}
logger: {}
run_dir: /tmp/format2/runs/ndmal
study: null
init_from: null
init_only: []
init_strict: true
init_keep: []
augment: {}
zoom: 1.0
flip: true
max_unreadable: null
allow_changed_data: false
allow_changed_code: false
steps: 40
epochs: null
deterministic: false
log_every: null
val_every: 5000
val_images: 256
test_images: null
monitor: psnr
checkpoint_every: 5000
checkpoint_minutes: 30.0
keep_checkpoints: 0
