widths: [4, 8, 12]
depths: [2, 1, 1, 1, 1]
refinement_widths: [4, 8, 8]
head_width: 4
