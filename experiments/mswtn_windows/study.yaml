question: Are 4, 8 and 16 the best window sizes? The paper chose them by experiment and does not list the others.
overrides: [model=mswtn, dataset=celebahq, "dataset.root=${oc.env:CELEBAHQ}", mask=large, protocol=mswtn]
grids:
  - sweep: ["model.windows=[4,8,16],[2,4,8],[8,16,32],[8,8,8],[4,16]", "seed=0,1,2"]
