"""Building single parts from their settings. `_target_` is the only registry."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inpaintlab.commands.config import compose
from inpaintlab.commands.overrides import expand
from inpaintlab.errors import InpaintlabError

if TYPE_CHECKING:
    from torch import nn

    from inpaintlab.data.splits import Split
    from inpaintlab.masks import Sampler

OWN_DATASETS = [
    f"inpaintlab.data.{name}" for name in ("demo.demo", "datasets.folder", "datasets.places365", "celebahq.celebahq")
]


def build(part: dict[str, Any], what: str, *positional: Any, **built: Any) -> Any:
    """Calls the part's `_target_` with its other keys. Values are already resolved, so text stays text."""
    if "_target_" not in part:
        raise InpaintlabError(f"{what} has no _target_")
    arguments = {
        key: build(value, f"{what}.{key}") if isinstance(value, dict) and "_target_" in value else value
        for key, value in part.items()
        if key != "_target_"
    }
    module, _, name = part["_target_"].rpartition(".")
    try:
        return getattr(import_module(module), name)(*positional, **arguments | built)
    except (ImportError, AttributeError, TypeError, ValueError, IndexError, ZeroDivisionError, RuntimeError) as error:
        raise InpaintlabError(f"Cannot build {what} ({part['_target_']}): {error}") from error


def mask_sampler(part: dict[str, Any]) -> Sampler:
    from inpaintlab.masks import Banded

    regimes = {"regimes": [mask_sampler(regime) for regime in part["regimes"]]} if "regimes" in part else {}
    sampler = build({key: value for key, value in part.items() if key != "band"}, "mask", **regimes)
    return sampler if part.get("band") is None else Banded(sampler, part["band"])


def open_dataset(settings: dict[str, Any]) -> Split:
    """The split of a training job, whose photos must not be mixed with its masks or its own pictures."""
    split = build(settings["dataset"], "dataset")
    for key, path in (("run_dir", settings["run_dir"]), ("mask.root", settings["mask"].get("root"))):
        for photos in (side.folder.resolve() for side in (split.listed_train, split.val)):
            beside_their_photos = key == "mask.root" and path == str(photos)  # LaMa's naming tells them apart.
            if path and Path(path).is_relative_to(photos) and not beside_their_photos:
                raise InpaintlabError(f"{key} lies inside {photos}, so its images would count as photos. Move it.")
    return split


def _settings(config: str, overrides: list[str], config_dir: str | Path | None) -> dict[str, Any]:
    (cell,), _ = expand(overrides, multirun=False)
    return compose(config, cell, Path(config_dir) if config_dir else None)[0]


def build_generator(model: str, *overrides: str, config_dir: str | Path | None = None) -> nn.Module:
    """A freshly initialised generator, such as `build_generator("ndmal", "size=small")`."""
    return build(_settings("train", [f"model={model}", *overrides], config_dir)["model"], "model")


def build_mask_sampler(mask: str, *overrides: str, config_dir: str | Path | None = None) -> Sampler:
    """A mask sampler, such as `build_mask_sampler("large", "mask.band=[0.2,0.4]")`."""
    return mask_sampler(_settings("mask_only", [f"mask={mask}", *overrides], config_dir)["mask"])
