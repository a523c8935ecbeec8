defaults:
  - ndmal
  - _self_

name: ndmal_qd_imd
masks: [qd_imd_test]
