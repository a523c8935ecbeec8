# @package _global_
# A GAN for any generator, in one short run from scratch: see docs/fast.md.
defaults:
  - /discriminator@_global_.discriminator: projected
  - /adversarial@_global_.adversarial: relativistic
  - override /prefill: grain
  - override /schedule: quick_cosine

steps: 10000
batch_size: 4
ema_half_life: 10000
clip_norm: 1.0
adversarial: {weight: 0.06, ramp: 200, r1_gamma: 0.0, r1_every: 16}
losses:
  rms: {weight: 1.0, _target_: inpaintlab.losses.RootMeanSquare, all_stages: false}
  perceptual:
    weight: 1.5
    _target_: inpaintlab.losses.Perceptual
    network: resnet18
    layers: {stem: 0.25, layer1: 0.25, layer2: 0.25, layer3: 0.25}
  style:
    weight: 0.5
    _target_: inpaintlab.losses.HoleStyle
    network: resnet18
    layers: {stem: 1.0, layer1: 1.0, layer2: 1.0}
optimizer: {_target_: inpaintlab.training.muon.Muon, lr: 0.012, momentum: 0.9, adam_share: 0.25}
discriminator_optimizer: {_target_: torch.optim.Adam, lr: 2.0e-3, betas: [0.0, 0.99], fused: true}
