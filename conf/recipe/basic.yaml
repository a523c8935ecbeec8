# @package _global_
# A GAN recipe that needs no pretrained network.
defaults:
  - /discriminator@_global_.discriminator: patchgan
  - /adversarial@_global_.adversarial: hinge

batch_size: 8
ema_half_life: 10000
adversarial: {weight: 0.01, r1_gamma: 0.0, r1_every: 16}
losses:
  l1: {weight: 1.0, _target_: inpaintlab.losses.L1, all_stages: true}
optimizer: {_target_: torch.optim.Adam, lr: 1.0e-3, betas: [0.5, 0.99], fused: true}
discriminator_optimizer: {_target_: null, lr: 2.0e-4}  # what differs from `optimizer`
