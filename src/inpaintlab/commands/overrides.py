"""Hydra overrides as people type them: paths need no second layer of quotes, and sweeps become cells."""

import math
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString, ValueType
from hydra.errors import HydraException

from inpaintlab.errors import InpaintlabError

INPUT_KEYS = {
    "root",
    "mask_root",
    "val_list",
    "train_list",
    "init_from",
    "checkpoint",
    "predictions",
    "images",
    "masks",
}
OUTPUT_KEYS = {"run_dir", "runs", "output"}
TEXT_KEYS = {"name", "study", "project", "entity"}
MAX_CELLS = 10_000


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def is_path(key: str) -> bool:
    named_like_one = key.rpartition(".")[2] in INPUT_KEYS | OUTPUT_KEYS and key != "protocol.masks"
    return named_like_one or key.startswith("pretrained.")


def quote(text: object) -> str:
    return QuotedString(str(text), Quote.single).with_quotes()


def _split_paths(value: str) -> list[str]:
    """At commas, except those inside the name of something that exists."""
    parts, paths = value.split(","), []
    while parts:
        joined = (count for count in range(len(parts), 1, -1) if Path(",".join(parts[:count])).expanduser().exists())
        count = next(joined, 1)
        paths.append(",".join(parts[:count]))
        parts = parts[count:]
    return paths


def _choices(override: str, multirun: bool) -> list[str]:
    prefix, _, value = override.partition("=")
    key = key_of(override)
    if (is_path(key) or key.rpartition(".")[2] in TEXT_KEYS) and value not in ("", "null") and value[0] not in "'\"":
        sweeps = multirun and key.rpartition(".")[2] not in OUTPUT_KEYS
        return [f"{prefix}={quote(path)}" for path in (_split_paths(value) if sweeps else [value])]
    try:
        parsed = OverridesParser.create().parse_override(override)
    except HydraException as error:
        raise InpaintlabError(f"Cannot read the override {override!r}. Write KEY=VALUE, such as seed=1.") from error
    if not parsed.is_sweep_override():
        return [override]
    if not multirun:
        raise InpaintlabError(f"{override} has several values. Add -m to sweep over them, or write a list as [a,b].")
    if not parsed.is_discrete_sweep() or parsed.value_type is ValueType.GLOB_CHOICE_SWEEP:
        raise InpaintlabError(f"{override}: sweep over listed values or a range()")
    return [f"{prefix}={choice}" for choice, _ in zip(parsed.sweep_string_iterator(), range(MAX_CELLS + 1))]


def expand(overrides: Sequence[str], multirun: bool) -> tuple[list[list[str]], set[str]]:
    """Each cell's overrides, and the keys that are swept. Of two overrides for one key, the later wins."""
    latest = {key_of(override): override for override in overrides}
    axes = {key: list(dict.fromkeys(_choices(override, multirun))) for key, override in latest.items()}
    if not 0 < math.prod(map(len, axes.values())) <= MAX_CELLS:
        raise InpaintlabError(f"A sweep has 1 to {MAX_CELLS:,} cells")
    return [list(cell) for cell in product(*axes.values())], {key for key, axis in axes.items() if len(axis) > 1}
