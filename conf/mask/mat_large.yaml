_target_: inpaintlab.masks.FreeForm
half_rectangles: [0, 3]
full_rectangles: [0, 1]
strokes: [0, 7]
ratio: [0.0, 1.0]
band: null
