defaults:
  - train
  - _self_

check_images: null
