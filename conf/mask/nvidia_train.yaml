_target_: inpaintlab.masks.NvidiaTrain
root: ???
hole: black
within: [irregular_mask/disocclusion_img_mask, disocclusion_img_mask]
band: null
