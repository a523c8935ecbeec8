# @package _global_
# No discriminator: blurry, but quick and steady.
batch_size: 8
ema_half_life: 10000
losses:
  l1: {weight: 1.0, _target_: inpaintlab.losses.L1, all_stages: true}
  rms: {weight: 0.0, _target_: inpaintlab.losses.RootMeanSquare, all_stages: true}
optimizer: {_target_: torch.optim.Adam, lr: 1.0e-3, betas: [0.9, 0.99], fused: true}
