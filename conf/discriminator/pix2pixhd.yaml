_target_: inpaintlab.discriminators.Pix2PixHD
width: ${size.discriminator_width}
halvings: 4
