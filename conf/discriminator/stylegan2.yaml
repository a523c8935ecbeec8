_target_: inpaintlab.discriminators.StyleGAN2
image_size: ${image_size}
width: ${size.discriminator_width}  # at full resolution, doubling three times
group: 4  # of the minibatch standard deviation
