"""Building what a stored file describes. A file may come from a stranger, so it chooses only among trusted classes."""

import pkgutil
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

import torch

from inpaintlab.errors import InpaintlabError

Allowed = str | Collection[str] | None
HYDRAS_KEYS = ("_target_", "_args_", "_partial_", "_convert_", "_recursive_")
TORCH_LAYERS = {
    f"torch.nn.{name}"
    for name, layer in vars(torch.nn).items()
    if isinstance(layer, type) and issubclass(layer, torch.nn.Module)
}


def _targets(node: Any) -> Iterator[str]:
    if isinstance(node, Mapping) and node.get("_target_") is not None:
        yield str(node["_target_"])
    for child in node.values() if isinstance(node, Mapping) else node if isinstance(node, (list, tuple, set)) else ():
        yield from _targets(child)


def require_trusted(stored: Any, allowed: Allowed, source: object, own: Collection[str] = ()) -> None:
    """Stored settings may build only `own` parts, torch's layers and what the user names."""
    named = allowed.split(",") if isinstance(allowed, str) else allowed or ()
    foreign = [target for target in dict.fromkeys(_targets(stored)) if target not in {*own, *TORCH_LAYERS}]
    if unnamed := [target for target in foreign if target not in named]:
        listed = foreign[0] if len(foreign) == 1 else f"[{','.join(foreign)}]"
        raise InpaintlabError(
            f"{source} builds {', '.join(unnamed)}, which is not part of inpaintlab. If you trust it, name it: "
            f"allow_class={listed} (--allow-class {','.join(foreign)} for predict and export)."
        )


def instantiate(node: Any) -> Any:
    """As Hydra's, which prediction does not import. Call `require_trusted` first."""
    if isinstance(node, list):
        return [instantiate(item) for item in node]
    if not isinstance(node, Mapping):
        return node
    nested = instantiate if node.get("_recursive_", True) else lambda value: value
    arguments = {key: nested(value) for key, value in node.items() if key not in HYDRAS_KEYS}
    if node.get("_target_") is None:
        return arguments
    make = partial(pkgutil.resolve_name(node["_target_"]), *nested(node.get("_args_", [])), **arguments)
    return make if node.get("_partial_") else make()
