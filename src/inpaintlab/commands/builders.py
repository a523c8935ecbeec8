"""Single parts for Python callers, from overrides."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from inpaintlab.commands.config import compose
from inpaintlab.commands.overrides import expand
from inpaintlab.config.builders import build, mask_sampler

if TYPE_CHECKING:
    from torch import nn

    from inpaintlab.masks import Sampler


def _settings(config: str, overrides: list[str], config_dir: str | Path | None) -> dict[str, Any]:
    (cell,), _ = expand(overrides, multirun=False)
    return compose(config, cell, Path(config_dir) if config_dir else None)[0]


def build_generator(model: str, *overrides: str, config_dir: str | Path | None = None) -> nn.Module:
    """A freshly initialised generator, such as `build_generator("ndmal", "size=small")`."""
    return build(_settings("train", [f"model={model}", *overrides], config_dir)["model"], "model")


def build_mask_sampler(mask: str, *overrides: str, config_dir: str | Path | None = None) -> Sampler:
    """A mask sampler, such as `build_mask_sampler("large", "mask.band=[0.2,0.4]")`."""
    return mask_sampler(_settings("mask_only", [f"mask={mask}", *overrides], config_dir)["mask"])


def _train_settings(overrides: tuple[str, ...]) -> Any:
    from inpaintlab.config.schema import Train, validate

    return validate(Train, _settings("train", list(overrides), None))


def build_module(*overrides: str) -> Any:
    from inpaintlab.training import build

    return build.build_module(_train_settings(overrides))


def build_datamodule(*overrides: str) -> Any:
    from inpaintlab.training import build

    return build.build_datamodule(_train_settings(overrides))
