question: >-
  Do NDMAL's cross-attention, deformable convolution and nesting help a small model in its first minutes?
  This settles nothing about full scale.
overrides:
  - model=ndmal
  - size=small
  - recipe=muon
  - schedule=cosine
  - schedule.warmup=30
  - clip_norm=1
  - batch_size=8
  - steps=900
  - dataset=folder
  - dataset.root=${oc.env:PHOTOS}
  - image_size=64
  - zoom=2
  - val_every=450
grids:
  - sweep: ["ablation=none,ndmal_self_encoder,ndmal_self_decoder,ndmal_no_deform,ndmal_no_nested", "seed=0,1,2"]
