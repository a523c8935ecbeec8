defaults:
  - default
  - _self_

fast_dev_run: 2
detect_anomaly: true
enable_model_summary: true
