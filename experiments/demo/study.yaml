question: Do both models, trained as GANs for under a minute each on a CPU, fill holes better than the classical methods?
overrides:
  - size=small
  - recipe=fast
  - dataset=demo_varied
  - image_size=64
  - zoom=2
  - steps=150
  - prefill.gain=0.2
  - prefill.detail=0.1  # The scores that need no download are pixel errors, which copied detail raises.
  - val_every=75
  - val_images=16
  # In place of the recipe's pretrained ResNet, so that nothing is downloaded.
  - discriminator=patchgan
  - discriminator.width=16
  - losses.style.weight=0
grids:
  - sweep: ["model=mswtn,ndmal"]
baselines: [telea, navier_stokes]
example: true
