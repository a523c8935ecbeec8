question: How does NDMAL score in each band of hole ratios, on faces and on places? (NDMAL, Tables 2 to 4)
overrides:
  - model=ndmal
  - mask=nvidia_train
  - mask.root=${oc.env:NVIDIA_MASKS}
  - protocol=ndmal
  - protocol.mask_root=${oc.env:NVIDIA_MASKS}
grids:
  # One training is scored under both mask sets.
  - sweep:
      - dataset=celebahq
      - dataset.root=${oc.env:CELEBAHQ}
      - dataset.split=ndmal
    also_score: [protocol=ndmal_qd_imd, "protocol.mask_root=${oc.env:QD_IMD}"]
  - sweep: [dataset=places365, "dataset.root=${oc.env:PLACES365}"]
paper: [ndmal_table2, ndmal_table3, ndmal_table4]
