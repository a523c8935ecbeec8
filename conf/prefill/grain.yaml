_target_: inpaintlab.generators.prefill.Prefilled
gain: 0.4  # of the network's correction
grain: 0.7  # of the photo's grain, which is scattered over the hole
emphasis: 4.0  # the network works on fine detail this much more than on colours and shapes
