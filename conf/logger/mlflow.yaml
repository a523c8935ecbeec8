mlflow:
  _target_: inpaintlab.training.loggers.MLflow  # takes MLFlowLogger's arguments
  tracking_uri: null  # null is MLFLOW_TRACKING_URI, or else mlflow.db under `runs`
  experiment_name: null  # null is `study`, or else inpaintlab
  run_name: null  # null is the run folder's name
