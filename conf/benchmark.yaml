defaults:
  - train
  - _self_

batch_size: 1
against: []  # other models, timed in turn with this one in eager fp32
against_masks: []  # other mask samplers
parts: [inference, backward, step, loader]
repeats: 7
output: null  # a JSON file
