question: Is a model's quality due to its architecture or its recipe, and does that depend on the data or the masks?
overrides:
  - model=mswtn,ndmal
  - recipe=mswtn,ndmal
  - mask=small,large
  - protocol=mswtn
  # Every cell sees the same number of images.
  - batch_size=16
  - steps=350000
grids:
  - sweep: [dataset=places365, "dataset.root=${oc.env:PLACES365}"]
  - sweep: [dataset=celebahq, "dataset.root=${oc.env:CELEBAHQ}"]
