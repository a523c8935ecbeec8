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
  - protocol.masks=[large]
  - val_every=500
  - recipe=muon
  - schedule=cosine
  - clip_norm=1
grids:
  - sweep: [model=mswtn, steps=5000]
    then: [recipe=mswtn, steps=500, schedule=constant, clip_norm=null, monitor=lpips_vgg, val_every=100]
  - sweep: [model=ndmal, steps=13000, batch_size=8, compile=true, optimizer.lr=0.008, optimizer.adam_share=0.6]
    then: [recipe=ndmal, vgg=vgg16, steps=4000, batch_size=1, compile=false, schedule=constant, clip_norm=null, monitor=lpips_vgg]
baselines: [navier_stokes, telea, mean]
