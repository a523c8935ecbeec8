"""Components, which are settings that name a class in `_target_`, and the table of those that ship with inpaintlab."""

import inspect
import pkgutil
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

Component = dict[str, Any]  # `_target_` and its arguments


class BuiltIn(NamedTuple):
    """What is known about a built-in component without importing it.

    Attributes:
        version: Goes up whenever the component computes something else, its first weights included.
        paths: The arguments that name files or folders. A component that has any takes only plain values.
    """

    version: int = 1
    paths: tuple[str, ...] = ()


TORCH_DATASETS = "inpaintlab.data.torch_dataset.torch_datasets"
BUILT_IN = {
    "inpaintlab.generators.lama.LaMa": BuiltIn(),
    "inpaintlab.generators.mswtn.MSWTN": BuiltIn(),
    "inpaintlab.generators.ndmal.NDMAL": BuiltIn(),
    "inpaintlab.generators.prefill.Prefilled": BuiltIn(),
    "inpaintlab.discriminators.PatchGAN": BuiltIn(),
    "inpaintlab.discriminators.Pix2PixHD": BuiltIn(),
    "inpaintlab.discriminators.Projected": BuiltIn(),
    "inpaintlab.discriminators.StyleGAN2": BuiltIn(),
    "inpaintlab.losses.Edge": BuiltIn(),
    "inpaintlab.losses.Extra": BuiltIn(),
    "inpaintlab.losses.FeatureMatching": BuiltIn(),
    "inpaintlab.losses.HoleStyle": BuiltIn(),
    "inpaintlab.losses.KnownL1": BuiltIn(),
    "inpaintlab.losses.L1": BuiltIn(),
    "inpaintlab.losses.Perceptual": BuiltIn(),
    "inpaintlab.losses.RootMeanSquare": BuiltIn(),
    "inpaintlab.losses.Style": BuiltIn(),
    "inpaintlab.losses.Hinge": BuiltIn(),
    "inpaintlab.losses.HoleNonSaturating": BuiltIn(),
    "inpaintlab.losses.NonSaturating": BuiltIn(),
    "inpaintlab.losses.Relativistic": BuiltIn(),
    "inpaintlab.training.muon.Muon": BuiltIn(),
    "inpaintlab.training.schedules.Cosine": BuiltIn(),
    "inpaintlab.masks.Border": BuiltIn(),
    "inpaintlab.masks.Centre": BuiltIn(),
    "inpaintlab.masks.FreeForm": BuiltIn(),
    "inpaintlab.masks.LaMa": BuiltIn(),
    "inpaintlab.masks.Mixture": BuiltIn(),
    "inpaintlab.masks.MaskFolder": BuiltIn(paths=("root",)),
    "inpaintlab.masks.NvidiaTrain": BuiltIn(paths=("root",)),
    "inpaintlab.data.celebahq.celebahq": BuiltIn(paths=("root", "val_list")),
    "inpaintlab.data.datasets.folder": BuiltIn(paths=("root", "val_list", "train_list")),
    "inpaintlab.data.datasets.places365": BuiltIn(paths=("root", "val_list", "train_list")),
    "inpaintlab.data.demo.demo": BuiltIn(),
    TORCH_DATASETS: BuiltIn(),
}


class Published(NamedTuple):
    """Where the Hub keeps a model that can be named in place of a weights file, and whose it is."""

    repository: str
    file: str
    credit: str


PUBLISHED = {
    "big-lama": Published("smartywu/big-lama", "big-lama.zip", "by Suvorov et al. (2022), under the Apache License 2.0")
}


def target_of(component: Mapping[str, Any] | None) -> Any:
    """The dotted name of the component's class or function, or None if it has none."""
    return component.get("_target_") if component else None


def path_arguments(target: object) -> tuple[str, ...]:
    """The arguments that are paths, if the target is built in. A plug-in's arguments are never taken for paths."""
    return BUILT_IN.get(str(target), BuiltIn()).paths


def components_in(node: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Every component at any depth of some settings, with its dotted key. Outer ones come first."""
    if isinstance(node, Mapping) and target_of(node) is not None:
        yield key, node
    children = node.items() if isinstance(node, Mapping) else enumerate(node) if isinstance(node, list) else ()
    for name, child in children:
        yield from components_in(child, f"{key}.{name}" if key else str(name))


def targets_in(node: Any) -> list[str]:
    """The distinct targets at any depth of some settings."""
    return list(dict.fromkeys(str(target_of(component)) for _, component in components_in(node)))


def find_class(target: object) -> Any:
    """Import what a target names. Returns None if that fails, since building it will explain why."""
    try:
        return pkgutil.resolve_name(str(target))
    except Exception:  # A plug-in's module may raise anything.
        return None


def takes(target: str, argument: str) -> bool:
    """Whether the target has an argument of this name, or may have."""
    try:
        parameters = inspect.signature(find_class(target)).parameters
    except (TypeError, ValueError):
        return True
    return argument in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())
