discriminator_width: 4
