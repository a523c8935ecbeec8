_target_: inpaintlab.masks.LaMa
strokes: [4, 51]
length: [10, 49]
width: [5, 14]
ratio: [0.0, 0.5]
band: null
