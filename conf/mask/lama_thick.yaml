_target_: inpaintlab.masks.LaMa
strokes: [1, 6]
length: [10, 209]
width: [5, 104]
box_chance: 0.23
boxes: [1, 3]
side: [30, 150]
margin: 10
ratio: [0.0, 0.5]
band: null
