"""Reading the `logger` settings."""

from collections.abc import Mapping
from typing import Any

WANDB = "inpaintlab.training.wandb_logger.Wandb"


def logger_parts(logger: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By their key. A logger lies under `logger.NAME` or, as W&B's does, under `logger` itself.

    Keys beside a single named logger are that logger's too.
    """
    named = {key: value for key, value in logger.items() if isinstance(value, dict) and "_target_" in value}
    flat = {key: value for key, value in logger.items() if key not in named}
    parts = {f"logger.{key}": part for key, part in named.items()}
    if "_target_" in flat:
        return {"logger": flat} | parts
    if flat and len(parts) != 1:
        choices = " or ".join(f"{key}.KEY" for key in parts) or "a logger first, as in logger=wandb"
        raise ValueError(f"logger.{next(iter(flat))} belongs to no logger. Choose {choices}")
    return {key: part | flat for key, part in parts.items()}


def require_only_wandb(logger: dict[str, Any]) -> dict[str, Any]:
    for part in logger_parts(logger).values():
        if part["_target_"] != WANDB:
            raise ValueError("an evaluation has no curves, and is logged only by logger=wandb")
        if part.get("upload_weights"):
            raise ValueError("logger.upload_weights is for training")
    return logger
