# Colour, translation and cutout, after Zhao et al., 2020.
color: {_target_: kornia.augmentation.ColorJitter, brightness: 0.3, contrast: 0.3, saturation: 0.5, p: 1.0}
translation: {_target_: kornia.augmentation.RandomTranslate, translate_x: [-0.125, 0.125], translate_y: [-0.125, 0.125], resample: nearest, p: 1.0}
cutout: {_target_: kornia.augmentation.RandomErasing, scale: [0.05, 0.25], ratio: [1.0, 1.0], p: 0.5}
