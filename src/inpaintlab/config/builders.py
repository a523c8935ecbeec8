"""Building single parts from their settings. `_target_` is the only registry."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate

from inpaintlab.errors import InpaintlabError

if TYPE_CHECKING:
    from inpaintlab.config.schema import Protocol
    from inpaintlab.data.splits import Split
    from inpaintlab.evaluation.scorers import Scorers
    from inpaintlab.masks import Sampler

TORCH_DATASETS = "inpaintlab.data.torch_dataset.torch_datasets"
OWN_DATASETS = [
    f"inpaintlab.data.{name}" for name in ("demo.demo", "datasets.folder", "datasets.places365", "celebahq.celebahq")
]


def build(part: dict[str, Any], what: str, *positional: Any, **built: Any) -> Any:
    """`hydra.utils.instantiate`, for settings that are resolved already. `built` holds arguments that are objects."""
    if "_target_" not in part:
        raise InpaintlabError(f"{what} has no _target_")
    settings = _as_text({key: value for key, value in part.items() if key not in built})
    try:
        # Objects are passed to the partial, because OmegaConf would turn a dataclass among them into a config.
        make = instantiate({"_convert_": "all"} | settings | {"_partial_": True})
        return partial(make, **built) if part.get("_partial_") and not positional else make(*positional, **built)
    except InstantiationException as error:
        cause = error.__cause__ or error
        if isinstance(cause, ImportError):  # Hydra's own, around whatever the import raised.
            cause = cause.__cause__ or cause
        raise InpaintlabError(f"Cannot build {what} ({part['_target_']}): {cause}") from error
    except (ImportError, AttributeError, TypeError, ValueError, IndexError, ZeroDivisionError, RuntimeError) as error:
        raise InpaintlabError(f"Cannot build {what} ({part['_target_']}): {error}") from error


def _as_text(node: Any) -> Any:
    """Hides `${` from OmegaConf, so that a path or a stored setting is not resolved a second time."""
    if isinstance(node, dict):
        return {key: _as_text(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_as_text(value) for value in node]
    if isinstance(node, str) and "${" in node:
        return {"_target_": "urllib.parse.unquote", "string": quote(node)}
    return node


def build_optimizer(part: dict[str, Any], parameters: Iterable[Any], what: str = "optimizer") -> Any:
    betas = part.get("betas")
    if isinstance(betas, list):  # Adam refuses an integer 0.
        return build(part, what, parameters, betas=tuple(float(beta) if beta == 0 else beta for beta in betas))
    return build(part, what, parameters)


def takes(target: str, argument: str) -> bool:
    try:
        parameters = inspect.signature(get_object(target)).parameters
    except (ImportError, TypeError, ValueError):
        return True  # Building it will say what is wrong.
    return argument in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def discriminator_optimizer(shared: dict[str, Any], own: dict[str, Any] | None) -> dict[str, Any]:
    """Its own settings over those of the generator's optimiser that its class takes."""
    own = own or {}
    if not own.get("_target_"):
        return shared | own | {"_target_": shared.get("_target_")}
    return {key: value for key, value in shared.items() if takes(own["_target_"], key)} | own


def build_transforms(group: dict[str, Any] | None, what: str) -> list[Any]:
    """From one `_target_`, or from named ones in their order. A name set to null is left out."""
    if group and "_target_" in group:
        return [build(group, what)]
    parts = {f"{what}.{name}": part for name, part in (group or {}).items() if part is not None}
    return [build(part if isinstance(part, dict) else {}, key) for key, part in parts.items()]


def mask_sampler(part: dict[str, Any]) -> Sampler:
    from inpaintlab.masks import Banded

    regimes = {"regimes": [mask_sampler(regime) for regime in part["regimes"]]} if "regimes" in part else {}
    sampler = build({key: value for key, value in part.items() if key != "band"}, "mask", **regimes)
    return sampler if part.get("band") is None else Banded(sampler, part["band"])


def build_dataset(part: dict[str, Any]) -> Split:
    from inpaintlab.data.splits import Split

    if part.get("_target_") == TORCH_DATASETS:
        return torch_split(json.dumps(part))
    split = build(part, "dataset")
    if not isinstance(split, Split):
        raise InpaintlabError(
            f"dataset ({part['_target_']}) is no split. For a torch Dataset, use dataset=torch "
            f"+dataset.train._target_={part['_target_']} +dataset.val._target_=..."
        )
    return split


@lru_cache(maxsize=1)
def torch_split(settings: str) -> Split:
    """A Dataset may take minutes to build, so a command does that once, and only for the sides that it needs."""
    part = json.loads(settings)
    sides = {side: partial(build, part[side], f"dataset.{side}") for side in ("train", "val") if part.get(side)}
    return build(part, "dataset", **sides)


def build_scorers(metrics: Sequence[str], protocol: Protocol, pretrained: Any) -> Scorers:
    """`metrics` may name the protocol's extra ones."""
    from inpaintlab.evaluation.scorers import Extra, Scorers
    from inpaintlab.randomness import seeded

    extras = {}
    for name, entry in (protocol.extra_metrics or {}).items():
        if name in metrics:
            with seeded([0]):
                metric = build(entry.model_extra or {}, f"protocol.extra_metrics.{name}")
            extras[name] = Extra(metric, entry.model_dump())
    return Scorers(metrics, pretrained, extras)


def open_dataset(settings: dict[str, Any]) -> Split:
    """The split of a training job, whose photos must not be mixed with its masks or its own pictures."""
    split = build_dataset(settings["dataset"])
    run_dir, masks = settings["run_dir"], settings["mask"].get("root")
    for photos in (split.listed_train, split.val):
        folder = photos.folder.resolve()
        if run_dir and Path(run_dir).is_relative_to(folder) and not photos.list_file:
            raise InpaintlabError(f"run_dir lies inside {folder}, so its images would count as photos. Move it.")
        if masks and len(photos.without_masks_in(Path(masks))) < len(photos):
            raise InpaintlabError(f"mask.root lies inside {folder}, so its images would count as photos. Move it.")
    return split
