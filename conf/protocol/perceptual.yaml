defaults:
  - quick
  - _self_

name: perceptual
masks: [small, large]
metrics: [psnr, ssim, l1, hole_psnr, hole_l1, lpips_vgg, texture, fd_dinov2]
