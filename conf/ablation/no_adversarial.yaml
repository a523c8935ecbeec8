adversarial: {weight: 0.0}
