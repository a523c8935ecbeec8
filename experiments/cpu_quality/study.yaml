question: >-
  Do both models learn? After reconstruction training each should beat the classical methods by 1 dB PSNR,
  and after fine-tuning with its paper's GAN recipe it should beat them on LPIPS.
overrides:
  - size=small
  - dataset=folder
  - dataset.root=${oc.env:PHOTOS}
  - image_size=64
  - zoom=2
  - mask=large
  - protocol=perceptual
  - precision=bf16
  - compile=true
  - val_every=1000
  - recipe=reconstruction
  - losses.l1.weight=0
  - losses.rms.weight=1
  - schedule=cosine
  - clip_norm=1
grids:
  - sweep: [model=mswtn, batch_size=8, steps=6000, optimizer.lr=0.006, compile=false]
    then: [recipe=mswtn, compile=false, steps=1000, schedule=constant, clip_norm=null, val_every=250]
  - sweep: [model=ndmal, batch_size=4, steps=16000, optimizer.lr=0.003]
    then: [recipe=ndmal, compile=false, vgg=vgg16, steps=1500, schedule=constant, clip_norm=null, val_every=250]
baselines: [navier_stokes, telea, mean]
