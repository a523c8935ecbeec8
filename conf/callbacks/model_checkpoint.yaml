model_checkpoint:  # beside the checkpoints from which a run resumes
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  monitor: val/psnr
  mode: max
  save_top_k: 3
