_target_: inpaintlab.data.torch_dataset.torch_datasets
train: null  # the _target_ and arguments of a map-style torch Dataset
val: null
own_masks: null  # use the items' masks, where they have any; null does so unless you choose a mask
hole: white  # of those masks: white (1) or black (0)
