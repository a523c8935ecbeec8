defaults:
  - train
  - _self_

check_images: null  # read at most this many training images; null reads all
