"""Which of the Lightning Trainer's arguments `trainer.*` takes, and why not the others."""

from typing import Any

ALLOWED = (
    *("profiler", "fast_dev_run", "detect_anomaly", "max_time", "benchmark"),
    *("num_sanity_val_steps", "enable_progress_bar", "enable_model_summary"),
)
_REASONS = {
    "max_steps max_epochs min_steps min_epochs limit_train_batches": (
        "a run is one stream of samples, whose length is `steps` or `epochs`"
    ),
    "accumulate_grad_batches": (
        "Lightning accumulates for one optimiser only. Raise batch_size, and set micro_batch_size to what fits"
    ),
    "gradient_clip_val gradient_clip_algorithm": "Lightning clips for one optimiser only. clip_norm clips each network",
    "precision": "Lightning shares one loss scale between both networks. Use precision=bf16, fp16 or fp32",
    "accelerator devices num_nodes": "ranks are started before the Trainer. Use accelerator, devices and nodes",
    "strategy plugins": "each network's gradients are reduced apart, which Lightning's strategies do not do",
    "val_check_interval check_val_every_n_epoch": "val_every counts generator updates",
    "limit_val_batches": "the scores would depend on the number of ranks. Use val_images",
    "limit_test_batches": "the scores would depend on the number of ranks. Use test_images",
    "log_every_n_steps": "use log_every",
    "deterministic": "use deterministic=true",
    "default_root_dir": "use run_dir",
    "logger": "use the logger group, as in logger=tensorboard",
    "callbacks": "use the callbacks group, as in +callbacks.NAME._target_=CLASS",
    "enable_checkpointing barebones": "a run could not resume without its checkpoints and its log",
    "overfit_batches reload_dataloaders_every_n_epochs use_distributed_sampler": (
        "each sample follows from the seed and its position in the run, which is what makes a resume exact"
    ),
    "sync_batchnorm": "batch normalisation always takes its statistics over all ranks",
}
REFUSED = {option: reason for options, reason in _REASONS.items() for option in options.split()}


def check_options(options: dict[str, Any]) -> dict[str, Any]:
    for option, value in options.items():
        if value is not None and option not in ALLOWED:
            reason = REFUSED.get(option, f"it is not one of {', '.join(ALLOWED)}")
            raise ValueError(f"trainer.{option} is refused: {reason}.")
    return options
