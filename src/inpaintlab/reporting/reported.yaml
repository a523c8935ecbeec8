# Figures as the papers print them. NDMAL's L1 is probably 100 times the mean error on [0, 1].
mswtn_table1:
  title: MSWTN, Table 1
  metrics: [FID, P-IDS %, U-IDS %]
  rows:
    - [Places365 small, MSWTN, 1.07, 19.08, 39.29]
    - [Places365 small, MAT, 1.15, 18.89, 37.62]
    - [Places365 large, MSWTN, 2.74, 12.30, 31.63]
    - [Places365 large, MAT, 2.99, 13.33, 30.23]
    - [CelebA-HQ small, MSWTN, 2.61, 20.48, 32.58]
    - [CelebA-HQ small, MAT, 2.94, 10.56, 22.85]
    - [CelebA-HQ large, MSWTN, 4.85, 14.17, 24.47]
    - [CelebA-HQ large, MAT, 5.16, 13.90, 25.13]
mswtn_table2:
  title: MSWTN, Table 2 (CelebA-HQ)
  metrics: [FID, P-IDS %, U-IDS %]
  rows:
    - [large, full model, 4.85, 14.17, 24.47]
    - [large, single window, 5.20, 12.13, 21.23]
    - [large, no MW-PSA, 5.01, 11.89, 23.94]
    - [large, no SMU, 4.99, 12.60, 23.67]
mswtn_table3:
  title: MSWTN, Table 3 (CelebA-HQ)
  metrics: [LPIPS, PSNR, SSIM]
  rows:
    - [not stated, full model, 0.097, 23.30, 0.82]
    - [not stated, no MW-PSA, 0.102, 22.89, 0.81]
    - [not stated, no SMU, 0.100, 23.16, 0.81]
ndmal_table1:
  title: NDMAL, Table 1 (CelebA-HQ)
  metrics: [PSNR, SSIM, L1, LPIPS, FID]
  rows:
    - [0.01-0.6, full model, 28.19, 0.931, 2.575, 0.082, 6.844]
    - [0.01-0.6, self-attention on the encoder, 24.25, 0.842, 4.259, 0.162, 9.482]
    - [0.01-0.6, self-attention on the decoder, 24.98, 0.857, 4.008, 0.151, 9.106]
    - [0.01-0.6, not deformable, 27.68, 0.915, 3.007, 0.104, 7.864]
    - [0.01-0.6, not nested, 26.28, 0.897, 3.856, 0.122, 8.567]
ndmal_table2:
  title: NDMAL, Table 2 (CelebA-HQ, NVIDIA masks)
  metrics: [PSNR, SSIM, L1, LPIPS, FID]
  rows:
    - [0.01-0.2, NDMAL, 33.99, 0.982, 1.017, 0.022, 1.775]
    - [0.01-0.2, MAT, 33.56, 0.977, 1.147, 0.027, 2.032]
    - [0.2-0.4, NDMAL, 27.43, 0.948, 2.382, 0.0740, 5.862]
    - [0.2-0.4, MAT, 27.13, 0.931, 2.466, 0.0944, 6.620]
    - [0.4-0.6, NDMAL, 23.14, 0.858, 4.326, 0.1479, 12.897]
    - [0.4-0.6, MAT, 22.55, 0.847, 4.4015, 0.1811, 13.121]
ndmal_table3:
  title: NDMAL, Table 3 (CelebA-HQ, QD-IMD masks)
  metrics: [PSNR, SSIM, L1, LPIPS, FID]
  rows:
    - [0.01-0.2, NDMAL, 35.05, 0.989, 0.818, 0.0172, 1.567]
    - [0.01-0.2, MAT, 34.66, 0.982, 0.945, 0.0201, 1.627]
    - [0.2-0.4, NDMAL, 28.94, 0.961, 1.807, 0.0533, 5.181]
    - [0.2-0.4, MAT, 28.62, 0.957, 1.930, 0.0535, 6.016]
    - [0.4-0.6, NDMAL, 24.56, 0.895, 3.508, 0.1186, 15.493]
    - [0.4-0.6, MAT, 24.03, 0.887, 3.637, 0.1229, 15.921]
ndmal_table4:
  title: NDMAL, Table 4 (Places2, NVIDIA masks)
  metrics: [PSNR, SSIM, L1, LPIPS, FID]
  rows:
    - [0.01-0.2, NDMAL, 32.51, 0.968, 1.104, 0.062, 3.639]
    - [0.01-0.2, MAT, 31.68, 0.954, 1.121, 0.044, 3.696]
    - [0.2-0.4, NDMAL, 26.22, 0.893, 2.661, 0.174, 14.254]
    - [0.2-0.4, MAT, 25.73, 0.884, 3.067, 0.166, 14.839]
    - [0.4-0.6, NDMAL, 21.89, 0.776, 5.037, 0.312, 37.887]
    - [0.4-0.6, MAT, 21.18, 0.726, 5.333, 0.248, 35.810]
