_target_: inpaintlab.training.schedules.Cosine
steps: ${steps}
warmup: 100
floor: 0.0
