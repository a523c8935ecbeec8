question: Do both models, trained as GANs for under a minute each on a CPU, fill holes better than the classical methods?
overrides:
  - size=small
  - recipe=fast
  - dataset=demo_varied
  - image_size=64
  - zoom=2
  - steps=150
  - prefill=smooth  # The scores that need no download are pixel errors, which added texture raises.
  - prefill.gain=0.2
  - losses.rms.weight=2
  - adversarial.ramp=10000
  - val_every=75
  - val_images=16
  # In place of the recipe's pretrained ResNet, so that nothing is downloaded.
  - discriminator=patchgan
  - discriminator.width=16
  - losses.style.weight=0
  - losses.perceptual.weight=0
grids:
  - sweep: ["model=mswtn,ndmal"]
baselines: [biharmonic, navier_stokes]
example: true
