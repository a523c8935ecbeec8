defaults:
  - cosine
  - _self_

warmup: 20
