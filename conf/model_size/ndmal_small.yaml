widths: [8, 16, 32, 48, 64]
bottleneck: 2
heads: 2
