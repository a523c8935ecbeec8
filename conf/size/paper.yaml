discriminator_width: 64
