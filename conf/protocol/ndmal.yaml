defaults:
  - quick
  - _self_

name: ndmal
masks: [nvidia]
band: [0.01, 0.6]
bands: [[0.01, 0.2], [0.2, 0.4], [0.4, 0.6]]
metrics: [psnr, ssim, l1, lpips_alex, fid]
