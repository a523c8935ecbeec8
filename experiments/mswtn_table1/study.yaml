question: How does MSWTN score on Places365 and CelebA-HQ, under small and large masks? (MSWTN, Table 1)
overrides: [model=mswtn, mask=large, protocol=mswtn]
grids:
  - sweep: [dataset=places365, "dataset.root=${oc.env:PLACES365}"]
  - sweep: [dataset=celebahq, "dataset.root=${oc.env:CELEBAHQ}"]
paper: [mswtn_table1]
