"""Finding a network among the tensors that another project has saved, which do not say what model they are for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from torch import Tensor

from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.records import abridge

DEEPEST_PREFIX = 5

Tensors = Mapping[str, Tensor]


def find_network(found: Tensors, own: Tensors, path: Path, key: str | None = None) -> tuple[dict[str, Tensor], str]:
    """Find the part of a file that fits the tensors `own` best. Returns it under their names, and its key in the file.

    Either side may have a prefix that the other lacks, such as `state_dict.generator.` or a wrapper's `network.`.
    Of several parts that fit alike, a moving average is taken. `key` names the part in which to look.
    """
    start = f"{key}." if key else ""
    own_prefixes = defaultdict(list)
    for name, tensor in own.items():
        for prefix, rest in _splits(name):
            own_prefixes[rest, tensor.shape].append(prefix)
    fits: dict[tuple[str, str], set[str]] = defaultdict(set)  # For a prefix of theirs and one of ours.
    for name in (name for name in found if name.startswith(start)):
        for theirs, rest in _splits(name):
            for ours in own_prefixes.get((rest, found[name].shape), ()) if theirs.startswith(start) else ():
                fits[theirs, ours].add(name)
    if not fits:
        raise InpaintlabError(
            f"No tensor in {path}{f' under {key}' * bool(key)} has a name and a shape of this model's. "
            f"The file has {_described(found)}. The model has {_described(own)}."
        )

    def renamed(theirs: str, ours: str) -> dict[str, Tensor]:
        return {ours + name.removeprefix(theirs): value for name, value in found.items() if name.startswith(theirs)}

    most = max(map(len, fits.values()))
    best: dict[frozenset[str], tuple[str, str]] = {}
    for pair in sorted(fits, key=lambda pair: len(pair[0]) + len(pair[1])):
        if len(fits[pair]) == most:
            best.setdefault(frozenset(fits[pair]), pair)
    averages = [pair for pair in best.values() if "ema" in pair[0].lower().replace("_", ".").split(".")]
    first, *others = averages or best.values()
    chosen = renamed(*first)
    if not all(_are_equal(chosen, renamed(*other)) for other in others):
        keys = [theirs.removesuffix(".") for theirs, _ in (first, *others)]
        raise InpaintlabError(f"Several parts of {path} fit this model: {abridge(keys)}. Choose one with init_key=KEY.")
    return chosen, first[0].removesuffix(".")


def _splits(name: str) -> Iterator[tuple[str, str]]:
    parts = name.split(".")
    for depth in range(min(len(parts), DEEPEST_PREFIX + 1)):
        yield "".join(f"{part}." for part in parts[:depth]), ".".join(parts[depth:])


def _described(tensors: Tensors) -> str:
    return abridge([f"{name} {list(tensor.shape)}" for name, tensor in tensors.items()], 3)


def _are_equal(first: Tensors, second: Tensors) -> bool:
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)
