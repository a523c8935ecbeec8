_target_: inpaintlab.data.demo.demo
varied: true
