# Table 2, A
model: {windows: [8], fusion: none}
