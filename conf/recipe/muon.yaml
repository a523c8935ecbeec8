# @package _global_
# Reconstruction for the best PSNR in the fewest images. Use it with schedule=cosine.
batch_size: 16
ema_half_life: 10000
losses:
  rms: {weight: 1.0, _target_: inpaintlab.losses.RootMeanSquare, all_stages: true}
optimizer: {_target_: inpaintlab.training.muon.Muon, lr: 0.01, momentum: 0.9, adam_share: 0.25}
