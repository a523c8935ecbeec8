_target_: inpaintlab.masks.FreeForm
half_rectangles: [0, 1]
full_rectangles: [0, 1]
strokes: [0, 2]
ratio: [0.0, 1.0]
band: null
