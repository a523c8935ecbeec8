tensorboard:
  _target_: inpaintlab.training.loggers.TensorBoard  # takes TensorBoardLogger's arguments
  save_dir: null  # null is tensorboard/ in the run folder
