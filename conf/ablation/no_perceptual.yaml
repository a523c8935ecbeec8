losses: {perceptual: {weight: 0.0}}
