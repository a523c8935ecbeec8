widths: [4, 8, 8, 8]
bottleneck: 1
heads: 2
