# Table 2, C
model: {mask_update: window}
