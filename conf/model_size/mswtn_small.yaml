widths: [16, 32, 48]
depths: [1, 1, 2, 1, 1]
refinement_widths: [16, 32, 48, 64, 64]
head_width: 16
