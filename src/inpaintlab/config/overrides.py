"""Hydra overrides as people type them: paths need no second layer of quotes, and sweeps become cells."""

import math
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from pathlib import Path

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from inpaintlab.errors import InpaintlabError

IMAGE_KEYS = {"root", "mask_root", "val_list", "train_list", "predictions", "images", "masks"}
INPUT_KEYS = IMAGE_KEYS | {"init_from", "checkpoint"}
OUTPUT_KEYS = {"run_dir", "runs", "output"}
TEXT_KEYS = {"name", "study", "project", "entity"}
FOLDER_KEYS = {"dir", "subdir", "dirpath", "save_dir"}  # Hydra's, and those of Lightning's callbacks and loggers.
MAX_CELLS = 10_000

Overrides = dict[str, str]  # Each override as Hydra reads it, by its key.


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def value_of(override: str) -> str:
    return override.partition("=")[2]


def is_path(key: str) -> bool:
    named_like_one = key.rpartition(".")[2] in INPUT_KEYS | OUTPUT_KEYS and key != "protocol.masks"
    return named_like_one or key.startswith("pretrained.")


def is_hydras(key: str) -> bool:
    return key.startswith(("hydra.", "hydra/"))


def quote(text: object) -> str:
    return QuotedString(str(text), Quote.single).with_quotes()


def read_overrides(words: Iterable[str], multirun: bool) -> Overrides:
    """Of two overrides for one key, the later wins."""
    overrides: Overrides = {}
    for word in words:
        if not isinstance(word, str):
            raise InpaintlabError(f"Give each override as its own argument, in the form 'KEY=VALUE', not {word!r}")
        key, override = key_of(word), _quoted(word, multirun)
        parse(override)
        # An experiment is appended to the defaults list, so that its values come after those of every group.
        is_addition = key == "experiment" or overrides.get(key, "").startswith("+")
        overrides[key] = f"+{override}" if is_addition and override[0] not in "+~" else override
    if "experiment" in overrides and value_of(overrides["experiment"]) in ("", "null"):
        del overrides["experiment"]
    return overrides


def _quoted(override: str, multirun: bool) -> str:
    prefix, _, value = override.partition("=")
    key = key_of(override)
    name = key.rpartition(".")[2]
    if not (is_path(key) or name in TEXT_KEYS | FOLDER_KEYS) or value in ("", "null") or value[0] in "'\"":
        return override
    if not multirun or name in OUTPUT_KEYS | FOLDER_KEYS:
        return f"{prefix}={quote(value)}"
    return override if value.startswith("choice(") else f"{prefix}={','.join(map(quote, _split_paths(value)))}"


def _split_paths(value: str) -> list[str]:
    """At commas, except those inside the name of something that exists."""
    parts, paths = value.split(","), []
    while parts:
        joined = (count for count in range(len(parts), 1, -1) if Path(",".join(parts[:count])).expanduser().exists())
        count = next(joined, 1)
        paths.append(",".join(parts[:count]))
        parts = parts[count:]
    return paths


@lru_cache(maxsize=4096)
def parse(override: str) -> Override:
    try:
        return OverridesParser.create().parse_override(override)
    except HydraException as error:
        raise InpaintlabError(f"Cannot read the override {override!r}. Write KEY=VALUE, such as seed=1.") from error


def swept_keys(overrides: Overrides) -> list[str]:
    return [key for key, override in overrides.items() if parse(override).is_sweep_override()]


def require_single(overrides: Overrides) -> None:
    for key in swept_keys(overrides):
        raise InpaintlabError(
            f"{overrides[key]} has several values. Add -m to sweep over them, or write a list as [a,b]."
        )


def without_globs(overrides: Overrides, loader: ConfigLoader) -> Overrides:
    """With the options spelled out, because a sweeper may not know the search path."""
    spelled = dict(overrides)
    for key in swept_keys(overrides):
        if value_of(overrides[key]).lstrip().startswith("glob("):
            (glob,) = OverridesParser.create(loader).parse_overrides([overrides[key]])
            options = list(glob.sweep_string_iterator())
            if not options:
                raise InpaintlabError(f"{overrides[key]} matches no option. --help lists the groups.")
            spelled[key] = f"{glob.get_key_element()}=choice({','.join(options)})"
    return spelled


def grid(overrides: Overrides) -> list[Overrides]:
    """The cells of Hydra's basic sweeper."""
    axes = {key: parse(overrides[key]) for key in swept_keys(overrides)}
    for key, axis in axes.items():
        if not axis.is_discrete_sweep():
            raise InpaintlabError(
                f"{overrides[key]} needs hydra/sweeper=optuna. A grid takes listed values or a range()."
            )
    lengths = [len(list(islice(axis.sweep_iterator(), MAX_CELLS + 1))) for axis in axes.values()]
    if not 0 < math.prod(lengths) <= MAX_CELLS:
        raise InpaintlabError(f"A sweep has 1 to {MAX_CELLS:,} cells")
    (cells,) = BasicSweeper.split_arguments(list(axes.values()), max_batch_size=None)
    return [overrides | dict(zip(axes, cell)) for cell in dict.fromkeys(map(tuple, cells))]
