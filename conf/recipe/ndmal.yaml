# @package _global_
# NDMAL, Eq. 10 to 13.
defaults:
  - /discriminator@_global_.discriminator: patchgan
  - /adversarial@_global_.adversarial: non_saturating

steps: 5600000  # 200 epochs of 28,000 images
batch_size: 1
vgg: vgg19
composited: false
adversarial: {weight: 0.1, r1_gamma: 0.0, r1_every: 16}
losses:
  l1: {weight: 10.0, _target_: inpaintlab.losses.L1, all_stages: true}
  edge: {weight: 2.0, _target_: inpaintlab.losses.Edge}
  perceptual:
    weight: 3.0
    _target_: inpaintlab.losses.Perceptual
    layers: {relu1_1: 1.0, relu2_1: 1.0, relu3_1: 1.0, relu4_1: 1.0, relu5_1: 1.0}
optimizer: {_target_: torch.optim.Adam, lr: 2.0e-4, betas: [0.5, 0.99], fused: true}
discriminator_optimizer: {_target_: null, lr: "${optimizer.lr}"}  # what differs from `optimizer`
