name: quick
masks: null  # names from the mask group; null is [large], or each image's own in a run with paired masks
mask_root: null  # for masks that are read from files
band: null  # limits every mask set to these hole ratios
bands: []  # reported apart
metrics: [psnr, ssim, l1, hole_psnr, hole_l1]
extra_metrics: null  # your own, each NAME: {_target_: CLASS, higher_is_better: BOOL}
composited: true
seed: 0
