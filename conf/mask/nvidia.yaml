_target_: inpaintlab.masks.MaskFolder
root: ???
hole: white
within: [testing_mask_dataset, mask/testing_mask_dataset]
band: null
