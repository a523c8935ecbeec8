defaults:
  - mswtn
  - _self_

name: mat
masks: [mat_small, mat_large]
