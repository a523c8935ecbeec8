defaults:
  - common
  - _self_
  - dataset: null
  - protocol: quick
  - cluster: local
  - logger: csv  # or wandb
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

# What to score: one of these three.
checkpoint: null  # a run folder, checkpoint or weights file
predictions: null  # a folder of another model's outputs
baseline: null  # telea, navier_stokes or mean
name: null  # its row in a report

images: null  # exactly this folder or list, in place of a dataset's validation split
masks: null  # a folder or list of masks paired by name, in place of the protocol's
hole: white  # of those masks: white, black, opaque or transparent
labels: null  # only these label numbers or colours are the hole, such as [15,60]
pair: null  # for masks that are not named like their photos, such as 'test*:mask*'
value_range: null  # [low,high]: black and white in photos of more than 8 bits; null is the dataset's or the run's
image_size: null  # null is the run's size, else 256 for a dataset, else each image as it is
max_images: null
write_inputs: false  # also write the images, masked inputs and masks, for running another model
batch_size: 16
output: null  # null names a folder under `runs`; under -m it is the cells' parent
