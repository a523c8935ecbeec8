_target_: inpaintlab.data.demo.demo
varied: null  # true holds out six photos in place of two
