question: Do both models start to learn on a CPU in a minute or two? This is far too short to beat a classical method.
overrides:
  - size=small
  - recipe=muon
  - schedule=cosine
  - schedule.warmup=30
  - dataset=demo
  - image_size=64
  - zoom=2
  - batch_size=4
  - clip_norm=1
  - val_every=100
grids:
  - sweep: [model=mswtn, steps=300]
  - sweep: [model=ndmal, steps=300]
baselines: [telea]
