discriminator_width: 16
