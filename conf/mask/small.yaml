_target_: inpaintlab.masks.FreeForm
half_rectangles: [0, 3]
full_rectangles: [0, 0]
strokes: [0, 4]
ratio: [0.0, 0.4]
band: null
