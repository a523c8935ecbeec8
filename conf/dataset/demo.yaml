_target_: inpaintlab.data.demo.demo
