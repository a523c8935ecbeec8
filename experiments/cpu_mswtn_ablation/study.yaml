question: >-
  Do MSWTN's multi-scale windows, MW-PSA and selective mask update help a small model in its first minutes?
  This settles nothing about full scale.
overrides:
  - model=mswtn
  - size=small
  - recipe=muon
  - schedule=cosine
  - schedule.warmup=30
  - clip_norm=1
  - batch_size=8
  - steps=500
  - dataset=folder
  - dataset.root=${oc.env:PHOTOS}
  - image_size=64
  - zoom=2
  - val_every=250
grids:
  - sweep: ["ablation=none,mswtn_single_window,mswtn_no_psa,mswtn_no_smu", "seed=0,1,2"]
