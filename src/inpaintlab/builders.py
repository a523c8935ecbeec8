"""Building components from their settings. `_target_` is the only registry."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any, get_type_hints
from urllib.parse import quote

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from pydantic import ConfigDict, TypeAdapter, ValidationError

from inpaintlab.components import BUILT_IN, TORCH_DATASETS, Component, components_in, find_class, takes, target_of
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.trust import require_admitted

if TYPE_CHECKING:
    from inpaintlab.data.splits import Split
    from inpaintlab.masks import Sampler

BUILD_ERRORS = ImportError, AttributeError, TypeError, ValueError, IndexError, ZeroDivisionError, RuntimeError


def build(component: Component, key: str, *positional: Any, **built: Any) -> Any:
    """Call `hydra.utils.instantiate` on settings that are already resolved.

    Args:
        key: Where the component stands in the settings, for messages.
        built: Arguments that are objects, not settings.
    """
    if "_target_" not in component:
        raise InpaintlabError(f"{key} has no _target_")
    require_admitted(component)
    settings = {name: value for name, value in component.items() if name not in built}
    _require_types(settings, key, only_built_in=True)
    try:
        # Objects are passed to the partial, because OmegaConf would turn a dataclass among them into a config.
        make = instantiate({"_convert_": "all"} | _as_text(settings) | {"_partial_": True})
        return partial(make, **built) if component.get("_partial_") and not positional else make(*positional, **built)
    except (InstantiationException, *BUILD_ERRORS) as error:
        _require_types(settings, key, only_built_in=False)
        cause = error.__cause__ or error if isinstance(error, InstantiationException) else error
        if cause is not error and isinstance(cause, ImportError):  # Hydra's own, around whatever the import raised.
            cause = cause.__cause__ or cause
        is_unfound = isinstance(cause, ModuleNotFoundError) and cause.name == target_of(component).partition(".")[0]
        hint = ". Install it, or put its folder on PYTHONPATH." if is_unfound else ""
        raise InpaintlabError(f"Cannot build {key} ({target_of(component)}): {cause}{hint}") from error


def _as_text(node: Any) -> Any:
    """Hide `${` from OmegaConf, so that a path or a stored setting is not resolved a second time."""
    if isinstance(node, dict):
        return {key: _as_text(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_as_text(value) for value in node]
    if isinstance(node, str) and "${" in node:
        return {"_target_": "urllib.parse.unquote", "string": quote(node)}
    return node


def _require_types(settings: Component, key: str, only_built_in: bool) -> None:
    """Name an argument that does not fit its annotation. Others' annotations only explain a failure."""
    for place, component in components_in(settings, key):
        if only_built_in and target_of(component) not in BUILT_IN:
            continue
        for name, value in component.items():
            expected = None if value is None or any(components_in(value)) else _type_of(target_of(component), name)
            try:
                converted = expected.validate_python(value) if expected else value
            except ValidationError as error:
                raise InpaintlabError(f"{place}.{name}={value}: {error.errors()[0]['msg']}") from error
            if isinstance(value, str) and isinstance(converted, (int, float)):
                raise InpaintlabError(f"{place}.{name}='{value}' is text. Write it without the quotes.")


@cache
def _type_of(target: str, argument: str) -> TypeAdapter | None:
    with suppress(Exception):  # It has no such annotation, or one that cannot be checked.
        found = find_class(target)
        hint = get_type_hints(found.__init__ if inspect.isclass(found) else found)[argument]
        return TypeAdapter(hint, config=ConfigDict(arbitrary_types_allowed=True))
    return None


def build_optimizer(component: Component, parameters: Iterable[Any], key: str = "optimizer") -> Any:
    if isinstance(betas := component.get("betas"), list):  # Adam refuses an integer 0.
        return build(component, key, parameters, betas=tuple(float(beta) if beta == 0 else beta for beta in betas))
    return build(component, key, parameters)


def discriminator_optimizer(shared: Component, own: Component | None) -> Component:
    """The discriminator's optimiser: its own settings, over those of the generator's that its class takes."""
    if not own or not target_of(own):
        return shared | (own or {}) | {"_target_": target_of(shared)}
    return {key: value for key, value in shared.items() if takes(target_of(own), key)} | own


def build_transforms(group: dict[str, Any] | None, key: str) -> list[Any]:
    """Build one `_target_`, or several named ones in their order. A name that is set to null is left out."""
    if group and "_target_" in group:
        return [build(group, key)]
    named = {f"{key}.{name}": component for name, component in (group or {}).items() if component is not None}
    return [build(component if isinstance(component, dict) else {}, name) for name, component in named.items()]


def mask_sampler(component: Component) -> Sampler:
    from inpaintlab.masks import Banded

    regimes = {"regimes": list(map(mask_sampler, component["regimes"]))} if "regimes" in component else {}
    sampler = build({key: value for key, value in component.items() if key != "band"}, "mask", **regimes)
    return sampler if component.get("band") is None else Banded(sampler, component["band"])


def build_dataset(component: Component) -> Split:
    from inpaintlab.data.splits import Split

    if (target := target_of(component)) == TORCH_DATASETS:
        require_admitted(component)  # JSON would drop the marks.
        return torch_split(json.dumps(component))
    split = build(component, "dataset")
    if not isinstance(split, Split):
        raise InpaintlabError(
            f"dataset ({target}) is no split. For a torch Dataset, use dataset=torch "
            f"+dataset.train._target_={target} +dataset.val._target_=..."
        )
    return split


@lru_cache(maxsize=1)
def torch_split(settings: str) -> Split:
    """The split of `dataset=torch`. A Dataset may take minutes to build, so each side is built once, when needed."""
    component = json.loads(settings)
    sides = {side: component[side] for side in ("train", "val") if component.get(side)}
    return build(
        component, "dataset", **{side: partial(build, each, f"dataset.{side}") for side, each in sides.items()}
    )
