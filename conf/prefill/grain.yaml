_target_: inpaintlab.generators.prefill.Prefilled
gain: 0.4  # of the network's correction
grain: 0.6  # of the photo's grain, which is scattered over the hole
