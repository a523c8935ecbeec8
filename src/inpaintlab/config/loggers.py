"""Reading the `logger` settings."""

from collections.abc import Mapping
from typing import Any

from inpaintlab.components import Component, find_class, target_of

WANDB = "inpaintlab.training.loggers.Wandb"
OTHERS = ("inpaintlab.training.loggers.TensorBoard", "inpaintlab.training.loggers.MLflow")


def logger_components(logger: Mapping[str, Any]) -> dict[str, Component]:
    """Each logger by its key, which is `logger.NAME` or, as for W&B's, `logger` itself.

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


def is_wandb(component: Component) -> bool:
    """Whether a logger is our W&B logger or a subclass of it. Only a plug-in has to be imported for that."""
    if (target := target_of(component)) in (WANDB, *OTHERS):
        return target == WANDB
    return isinstance(found := find_class(target), type) and issubclass(found, find_class(WANDB))


def require_only_wandb(logger: dict[str, Any]) -> dict[str, Any]:
    for component in logger_components(logger).values():
        if target_of(component) != WANDB:
            raise ValueError("an evaluation has no curves, and is logged only by logger=wandb")
        if component.get("upload_weights"):
            raise ValueError("logger.upload_weights is for training")
    return logger
