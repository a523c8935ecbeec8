_target_: inpaintlab.masks.MaskFolder
root: ???  # a folder or a list
hole: white  # white, black, opaque or transparent
labels: null  # only these label numbers or colours are the hole, such as [15,60]
paired: false  # true takes a mask named like the image
pair: null  # for paired masks with other names, such as 'test*:mask*'
merge: null  # true joins each image's paired masks into one hole
band: null
