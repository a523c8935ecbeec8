jitter: {_target_: albumentations.ColorJitter, brightness: 0.2, contrast: 0.2, saturation: 0.2, hue: 0.03, p: 0.8}
