_target_: inpaintlab.data.datasets.folder
root: null  # a folder; not needed with train_list
val_fraction: 0.1  # where neither folders nor a list say which images validate
val_list: null
train_list: null
value_range: null  # [low,high]: the values that stand for black and white, in photos of more than 8 bits
pair: ${oc.select:mask.pair,${oc.select:pair,null}}  # only images named like its photos count
