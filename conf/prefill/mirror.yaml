_target_: inpaintlab.generators.prefill.Prefilled
gain: 0.4  # of the network's correction
detail: 0.5  # of the detail that is mirrored into the hole
