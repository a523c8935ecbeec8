"""Hydra overrides as people type them: in order, with paths that need no second layer of quotes."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice, product
from pathlib import Path

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from inpaintlab.config.fields import Text
from inpaintlab.config.schema import text_kind
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.records import flatten

MAX_CELLS = 10_000
STRUCTURED = re.compile(r"\s*([\[{'\"]|\w+\()")  # A list, a dict, quoted text or a function, in Hydra's grammar.


@dataclass(frozen=True)
class Overrides:
    """The overrides of a command or of one cell, as Hydra reads them. Several may have the same key."""

    lines: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[str]:
        return iter(self.lines)

    def __contains__(self, key: str) -> bool:
        """Whether the user has set this key, by itself or inside a dict."""
        return key in self.keys

    def __add__(self, later: "Overrides") -> "Overrides":
        """Both in turn. As in Hydra's sweeper, a sweep replaces and is replaced by an override of the same key."""
        lines = list(self.lines)
        for line in later:
            lines = [earlier for earlier in lines if not _replaces(line, earlier)] + [line]
        return Overrides(tuple(lines))

    @cached_property
    def keys(self) -> dict[str, str]:
        """Each key that is set, with the last override that sets it."""
        keys: dict[str, str] = {}
        for line in self.lines:
            key, value = key_of(line), None if is_swept(line) else parse(line).value()
            inner = flatten(value, f"{key}.") if isinstance(value, dict) else ()
            keys |= dict.fromkeys([key, *(name for name, _ in inner)], line)
        return keys

    def where(self, is_kept: Callable[[str], object]) -> "Overrides":
        """Only the overrides whose key passes the test."""
        return Overrides(tuple(line for line in self.lines if is_kept(key_of(line))))

    def swept(self) -> "Overrides":
        return Overrides(tuple(filter(is_swept, self.lines)))

    def fixed(self) -> "Overrides":
        return Overrides(tuple(line for line in self.lines if not is_swept(line)))


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def value_of(override: str) -> str:
    return override.partition("=")[2]


def is_swept(override: str) -> bool:
    return parse(override).is_sweep_override()


def is_hydras(key: str) -> bool:
    return key.startswith(("hydra.", "hydra/"))


def quote(text: object) -> str:
    return QuotedString(str(text), Quote.single).with_quotes()


def _replaces(later: str, earlier: str) -> bool:
    if later.partition("=")[0] != earlier.partition("=")[0]:
        return False
    return is_swept(later) or is_swept(earlier) or key_of(later) == "experiment"


def read_overrides(words: Iterable[str], multirun: bool) -> Overrides:
    lines: list[str] = []
    for word in words:
        if not isinstance(word, str):
            raise InpaintlabError(f"Give each override as its own argument, in the form 'KEY=VALUE', not {word!r}")
        if word.startswith("+experiment=") and "experiment" in map(key_of, lines):
            raise InpaintlabError(f"{word} would add a second experiment. To replace the first, leave out the +.")
        # An experiment is appended to the defaults list, so that its values come after those of every group.
        lines.append(_quoted(f"+{word}" if word.startswith("experiment=") else word, multirun))
        parse(lines[-1])
    overrides = Overrides() + Overrides(tuple(lines))
    return Overrides(tuple(line for line in overrides if line not in ("+experiment=", "+experiment=null")))


def _quoted(override: str, multirun: bool) -> str:
    """Quote a value that the schema marks as text, or that Hydra's grammar has no other way to read."""
    prefix, _, value = override.partition("=")
    kind = text_kind(key_of(override))
    if value in ("", "null") or value[0] in "'\"" or (multirun and value.startswith("choice(")):
        return override
    if kind is None:
        with suppress(InpaintlabError):
            parse(override)
            return override
        if STRUCTURED.match(value):
            return override
    values = _split_paths(value) if multirun and kind not in (Text.OUTPUT, Text.PROSE) else [value]
    return f"{prefix}={','.join(map(quote, values))}"


def _split_paths(value: str) -> list[str]:
    """Split at commas, except those inside the name of something that exists."""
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


def require_single(overrides: Overrides) -> None:
    for line in overrides.swept():
        raise InpaintlabError(f"{line} has several values. Add -m to sweep over them, or write a list as [a,b].")


def without_globs(overrides: Overrides, loader: ConfigLoader) -> Overrides:
    """Spell out the options of each `glob()`, because a sweeper may not know the search path."""

    def spelled(line: str) -> str:
        if not value_of(line).lstrip().startswith("glob("):
            return line
        (glob,) = OverridesParser.create(loader).parse_overrides([line])
        if not (options := list(glob.sweep_string_iterator())):
            raise InpaintlabError(f"{line} matches no option. --help lists the groups.")
        return f"{glob.get_key_element()}=choice({','.join(options)})"

    return Overrides(tuple(map(spelled, overrides)))


def grid(overrides: Overrides) -> list[Overrides]:
    """The cells of a sweep, in the order of Hydra's basic sweeper."""
    axes = []
    for line in overrides:
        if is_swept(line) and not parse(line).is_discrete_sweep():
            raise InpaintlabError(f"{line} needs hydra/sweeper=optuna. A grid takes listed values or a range().")
        values = islice(parse(line).sweep_string_iterator(), MAX_CELLS + 1) if is_swept(line) else None
        axes.append([f"{parse(line).get_key_element()}={value}" for value in values] if values else [line])
    if not 0 < math.prod(map(len, axes)) <= MAX_CELLS:
        raise InpaintlabError(f"A sweep has 1 to {MAX_CELLS:,} cells")
    return [Overrides(cell) for cell in dict.fromkeys(product(*axes))]
