question: >-
  Does recipe=fast beat the two-stage reference on PSNR, LPIPS and texture in a tenth of its compute,
  what does it reach in all of it, and what does each of its parts give?
overrides:
  - size=small
  - dataset=folder
  - dataset.root=${oc.env:PHOTOS}
  - image_size=64
  - zoom=2
  - mask=large
  - protocol=perceptual
  - protocol.masks=[large]
  - recipe=fast
grids:
  # The references, as in cpu_quality.
  - sweep: [model=mswtn, recipe=muon, schedule=cosine, clip_norm=1, steps=5000]
    then: [recipe=mswtn, steps=500, schedule=constant, clip_norm=null, monitor=lpips_vgg]
  - sweep:
      [model=ndmal, recipe=muon, schedule=cosine, clip_norm=1, steps=13000, batch_size=8, compile=true, optimizer.lr=0.008, optimizer.adam_share=0.6]
    then: [recipe=ndmal, vgg=vgg16, steps=4000, batch_size=1, compile=false, schedule=constant, clip_norm=null, monitor=lpips_vgg]
  # Within the references' time.
  - sweep: [model=mswtn, steps=8000]
  - sweep: [model=ndmal, steps=5500]
  # NDMAL's reference is smooth, so these give up some texture for PSNR. The short runs take a tenth of that time.
  - sweep: [model=ndmal, "steps=1200,5000", prefill.detail=0.3, adversarial.weight=0.02, losses.style.weight=0.25]
  - sweep: [model=mswtn, steps=400, "ablation=none,no_adversarial", "seed=0,1,2"]
  - sweep: [model=mswtn, steps=400, ablation=no_style]
  - sweep: [model=mswtn, steps=400, "prefill=smooth,none"]
  - sweep: [model=mswtn, steps=1, prefill.gain=1e-6]  # The pre-fill alone.
baselines: [navier_stokes]
