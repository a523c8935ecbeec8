# @package _global_
# Reconstruction for the best PSNR in the fewest images. MSWTN's weights are ten times NDMAL's size, so it
# takes ten times this rate and a tenth of this decay.
batch_size: 16
ema_half_life: 10000
losses:
  rms: {weight: 1.0, _target_: inpaintlab.losses.RootMeanSquare, all_stages: true}
optimizer:
  _target_: timm.optim.Muon
  lr: 6.0e-3
  weight_decay: 0.1
  momentum: 0.9
  nesterov: true
  fallback_lr_scale: 0.1  # biases, norms and the smallest matrices are left to Adam, at this share of the rate
