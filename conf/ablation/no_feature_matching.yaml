losses: {feature_matching: {weight: 0.0}}
