_target_: inpaintlab.data.datasets.places365
root: ???
resolution: 256  # or large: the one to prefer where the root has both
val_list: null
train_list: null
