_target_: inpaintlab.masks.MaskFolder
root: ???
hole: black
within: [train, qd_imd/train]
band: null
