losses: {l1: {weight: 0.0}}
