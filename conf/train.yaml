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

run_dir: null  # null names a folder under `runs` after the settings; under -m it is the cells' parent
name: null  # a label for `status`, reports and W&B, which changes no result
notes: null  # likewise
study: null  # groups runs in W&B
init_from: null  # a run folder, checkpoint or weights file
init_only: []  # load only these parts of the generator, such as [encoder,blocks.0]
init_strict: true  # false loads whichever tensors fit
init_keep: []  # [discriminator,optimizers] takes these over too
freeze: []  # such as [encoder,discriminator.layers.0]
seed: 0
image_size: 256  # or [height,width]
epochs: null  # sets steps to this many passes over the training images
crop: resized  # photos are shrunk to image_size before the crop; native crops them as they are
zoom: 1.0  # training crops are taken from up to this magnification
flip: true
max_unreadable: null  # training images; null is 1% of a large dataset and 10% of a small one
allow_changed_data: false  # resume although images or masks were added, removed or replaced
allow_changed_code: false  # resume although code was edited, or a callback was added

# Each recipe sets these.
steps: 100000
batch_size: 16
vgg: vgg16
composited: true  # do the losses and the discriminator see the known pixels pasted back?
ema_half_life: 0  # in images; 0 keeps no average
clip_norm: null

precision: auto  # fp32, bf16 or fp16; auto is bf16 on a GPU that has it, otherwise fp32
compile: auto  # on a GPU, for runs of 1,000 steps or more
cuda_graphs: auto  # on a GPU, unless a network, loss or callback is your own
micro_batch_size: null  # images a pass on each device; halves by itself when the device runs out of memory
activation_checkpointing: false
deterministic: false  # CUDA's repeatable kernels only

log_every: null  # null is every step to 100, every 10th to 10,000, then every 100th
val_every: 5000
val_images: 256
test_images: null  # null scores all validation images at the end
monitor: psnr  # chooses best.ckpt
checkpoint_every: 5000
checkpoint_minutes: 30
keep_checkpoints: 2
