"""The gate for stored settings. A file may come from a stranger, so it must not choose what code runs.

Every reader of a run, a checkpoint or a weights file calls `quarantine`, which marks each `_target_`. Everything that
builds a component calls `require_admitted`, which refuses a marked one. Only `admit` removes the marks.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from inpaintlab.components import BUILT_IN, components_in, path_arguments, target_of, targets_in
from inpaintlab.errors import InpaintlabError

Allowed = str | Collection[str] | None  # The classes that the user has named in `allow_class`.


class Untrusted(str):
    """A `_target_` that was read from a file. It can be compared and shown like any text, but not built."""


def quarantine(stored: Any, source: object) -> Any:
    """A copy of settings that were just read from `source`, in which no component can be built."""
    marked = _with_targets(stored, Untrusted)
    for key, component in components_in(marked):
        takes_plain_values = path_arguments(target_of(component))
        if takes_plain_values and ("_args_" in component or len(list(components_in(component))) > 1):
            raise InpaintlabError(f"{source} is refused: its {key} holds a call where only plain values belong")
    return marked


def admit(stored: Any, allowed: Allowed, source: object) -> Any:
    """A copy that can be built. It may hold our components, torch's layers and optimisers, and the `allowed` ones."""
    named = allowed.split(",") if isinstance(allowed, str) else allowed or ()
    foreign = [target for target in targets_in(stored) if target not in BUILT_IN and not _is_torchs(target)]
    if unnamed := [target for target in foreign if target not in named]:
        listed = foreign[0] if len(foreign) == 1 else f"[{','.join(foreign)}]"
        raise InpaintlabError(
            f"{source} builds {', '.join(unnamed)}, which is not part of inpaintlab. If you trust it, name it: "
            f"allow_class={listed} (--allow-class {','.join(foreign)} for predict and export)."
        )
    return _with_targets(stored, str)


def require_admitted(settings: Any) -> None:
    """Raise if any component in the settings comes from a file and has not passed `admit`."""
    for _, component in components_in(settings):
        if isinstance(target_of(component), Untrusted):
            raise InpaintlabError(f"{target_of(component)} comes from a stored file, so it is not built")


def _is_torchs(target: str) -> bool:
    import torch

    package, _, name = target.rpartition(".")
    kinds = {"torch.nn": (torch.nn, torch.nn.Module), "torch.optim": (torch.optim, torch.optim.Optimizer)}
    if package not in kinds:
        return False
    found = vars(kinds[package][0]).get(name)
    return isinstance(found, type) and issubclass(found, kinds[package][1])


def _with_targets(node: Any, convert: Callable[[str], str]) -> Any:
    if isinstance(node, (list, tuple, set)):
        return [_with_targets(item, convert) for item in node]
    if not isinstance(node, Mapping):
        return node
    return {
        key: convert(str(value)) if key == "_target_" and value is not None else _with_targets(value, convert)
        for key, value in node.items()
    }
