_target_: inpaintlab.masks.FreeForm
half_rectangles: [0, 5]
full_rectangles: [0, 0]
strokes: [0, 9]
ratio: [0.0, 0.9]
band: null
