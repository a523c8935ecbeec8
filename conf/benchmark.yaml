defaults:
  - train
  - _self_

batch_size: 1
against: []
against_masks: []
parts: [inference, backward, step, loader]
repeats: 7
output: null
