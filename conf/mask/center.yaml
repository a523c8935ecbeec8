_target_: inpaintlab.masks.Centre
band: null
