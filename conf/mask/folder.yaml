_target_: inpaintlab.masks.MaskFolder
root: ???
hole: white
paired: false  # true takes the mask named like the image
band: null
