defaults:
  - qd_imd
  - _self_

within: [test, qd_imd/test]
