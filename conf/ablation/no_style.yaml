losses: {style: {weight: 0.0}}
