losses: {edge: {weight: 0.0}}
