_target_: inpaintlab.data.datasets.folder
root: ???
val_fraction: 0.1  # where the root has no train and val folders
val_list: null
