# Table 2, B
model: {fusion: conv}
