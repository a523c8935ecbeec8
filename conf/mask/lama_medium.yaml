_target_: inpaintlab.masks.LaMa
strokes: [4, 6]
length: [10, 109]
width: [5, 54]
box_chance: 0.23
boxes: [1, 5]
side: [10, 50]
margin: 0
ratio: [0.0, 0.5]
band: null
