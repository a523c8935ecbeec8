# @package _global_
# MSWTN, Eq. 7 to 11.
defaults:
  - /discriminator@_global_.discriminator: stylegan2
  - /adversarial@_global_.adversarial: non_saturating

steps: 1562500  # 25M images
batch_size: 16
vgg: vgg16
ema_half_life: 10000
adversarial: {weight: 1.0, r1_gamma: 10.0, r1_every: 16}
losses:
  l1: {weight: 0.0, _target_: inpaintlab.losses.L1, all_stages: false}
  perceptual:
    weight: 0.1
    _target_: inpaintlab.losses.Perceptual
    layers: {conv4_3: 0.25, conv5_3: 0.5}
  style:
    weight: 0.1
    _target_: inpaintlab.losses.Style
    layers: {relu1_2: 1.0, relu2_2: 1.0, relu3_3: 1.0, relu4_3: 1.0}
    squared: false
optimizer: {_target_: torch.optim.Adam, lr: 1.0e-3, betas: [0.0, 0.99], fused: true}
discriminator_optimizer: {_target_: null, lr: "${optimizer.lr}"}  # what differs from `optimizer`
