defaults:
  - quick
  - _self_

name: mswtn
masks: [small, large]
metrics: [fid, p_ids, u_ids, lpips_alex, psnr, ssim]
