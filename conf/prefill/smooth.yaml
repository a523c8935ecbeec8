defaults:
  - mirror
  - _self_

detail: 0.0
