_target_: inpaintlab.discriminators.PatchGAN
width: ${size.discriminator_width}
