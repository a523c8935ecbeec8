_target_: inpaintlab.masks.Border
widths: [0.05, 0.25]  # of each band, as a share of the image
band: null
