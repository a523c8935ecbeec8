question: At 256 px, what do the learned prior, training and the adversary each add to recipe=fast?
overrides:
  - size=small
  - dataset=folder
  - dataset.root=${oc.env:PHOTOS}
  - recipe=fast
  - batch_size=1
  - protocol=perceptual
  - protocol.masks=[large]
  - val_images=4
  - test_images=48
  - checkpoint_minutes=5
grids:
  - sweep: [model=mswtn, prefill=mae, steps=1500]
  - sweep: [model=ndmal, "prefill=grain,mae", steps=600]
  - sweep: [model=mswtn, prefill=grain, steps=600, "ablation=none,no_adversarial"]
  - sweep: [model=mswtn, "prefill=grain,mae", steps=1, prefill.gain=1e-6, name=untrained]
baselines: [biharmonic]
