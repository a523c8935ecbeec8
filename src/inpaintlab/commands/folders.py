"""The folder of a job that names none: that of the same run if there is one, or else a new one."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from inpaintlab.config.identity import Run
from inpaintlab.config.schema import Evaluate, Train
from inpaintlab.config.settings import deciding, is_operational, places, with_places
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.records import digest, flatten
from inpaintlab.storage.run_folder import RunFolder

Settings = dict[str, Any]


def _stem(words: Sequence[str]) -> str:
    return re.sub(r"[^\w.+-]", "_", "-".join(words))


def _values(settings: Settings, keys: Sequence[str]) -> list[str]:
    values = dict(flatten(settings))
    return [f"{key}{str(values.get(key, values.get(f'{key}.name')))[-40:]}" for key in keys]


def output_folder(settings: Settings, swept: set[str]) -> Path:
    source = settings["baseline"] or Path(settings["checkpoint"] or settings["predictions"] or "inputs").name
    unhashed = _values(settings, sorted(key for key in swept if is_operational(key, Evaluate)))
    words = [source[:80], settings["protocol"]["name"], *unhashed, digest(with_places(settings, Evaluate))[:8]]
    return Path(settings["output"] or settings["runs"], _stem(words))


@dataclass(frozen=True)
class _Stored:
    folder: RunFolder
    run: Run

    def lies_like(self, settings: Settings) -> bool:
        return places(self.run.settings) == places(self.run.adopt(settings))

    def has_inputs_of(self, settings: Settings) -> bool:
        from inpaintlab.commands import inputs

        with suppress(InpaintlabError):
            source, earlier = (Path(each["init_from"] or "") for each in (settings, self.run.settings))
            if source.name != earlier.name and RunFolder(source).status()["state"] not in ("finished", "missing"):
                return False  # A first stage on its way passes through the weights of a shorter one.
            if self.folder.has_progress() and not inputs.changed_start(self.folder, self.run, settings):
                return inputs.has_same_data(self.folder, self.run, settings, thorough=False)
        return False


def _without_own_masks(settings: Settings) -> str:
    return digest({key: value for key, value in deciding(settings).items() if not key.startswith("protocol.own_")})


class RunFinder:
    """A name ends in a hash of the settings that the run began with. Runs are found by what they record, though, so
    neither moved inputs nor the names that another version gave lose one."""

    def __init__(self, swept: set[str]) -> None:
        # Cells that differ only in these are one run by any other measure, and still need a folder each.
        self.unhashed = sorted(key for key in swept if is_operational(key))
        self._stored: dict[tuple[Path, str], dict[str, list[_Stored]]] = {}

    def folders(self, cells: Sequence[Settings]) -> list[Path]:
        found = [self._find(settings) for settings in cells]
        moved_to = {id(stored) for stored, cell in zip(found, cells) if stored and not stored.lies_like(cell)}
        for number, (stored, settings) in enumerate(zip(found, cells)):
            if stored and id(stored) in moved_to and not stored.has_inputs_of(settings):
                found[number] = None  # Its inputs have gone to another cell's place, and others have taken theirs.
        return [stored.folder.path if stored else self._new(cell) for stored, cell in zip(found, cells)]

    def _choices(self, settings: Settings) -> tuple[Path, str]:
        words = [label for label in settings["labels"].values() if label != "none"] + [f"seed{settings['seed']}"]
        return Path(settings["run_dir"] or settings["runs"]), _stem(words)

    def _own_stem(self, settings: Settings) -> str:
        return _stem([self._choices(settings)[1], *_values(settings, self.unhashed)])

    def _new(self, settings: Settings) -> Path:
        for attempt in count():
            name = f"{self._own_stem(settings)}-{digest([with_places(settings, Train), attempt])[:8]}"
            path = self._choices(settings)[0] / name
            taken = (stored for alike in self._named_like(settings).values() for stored in alike)
            if not any(stored.folder.path == path and stored.folder.has_progress() for stored in taken):
                break
        return path

    def _named_like(self, settings: Settings) -> dict[str, list[_Stored]]:
        parent, choices = key = self._choices(settings)
        if key not in self._stored:
            self._stored[key] = defaultdict(list)
            for path in sorted(parent.glob(f"{choices}-*")):
                if re.search(r"-[0-9a-f]{8}$", path.name):
                    with suppress(InpaintlabError, KeyError):
                        stored = _Stored(RunFolder(path), _read(RunFolder(path)))
                        self._stored[key][_without_own_masks(stored.run.settings)].append(stored)
        return self._stored[key]

    def _find(self, settings: Settings) -> _Stored | None:
        alike = self._named_like(settings).get(_without_own_masks(settings), [])
        alike = [
            stored for stored in alike if not stored.run.changed_settings(settings) and self._may_take(stored, settings)
        ]
        alike.sort(
            key=lambda stored: (
                not stored.lies_like(settings),
                stored.run.settings["steps"] != settings["steps"],
                stored.folder.path.name[:-9] != self._own_stem(settings),
            )
        )
        in_place = [stored for stored in alike if stored.lies_like(settings)]
        if len(in_place) < len(alike):
            for stored in alike:
                if stored.has_inputs_of(settings):
                    return stored
        # Inputs that were changed in place must be refused there, not begin a second run without a word.
        return in_place[0] if in_place else None

    def _may_take(self, stored: _Stored, settings: Settings) -> bool:
        stem = stored.folder.path.name[:-9]
        if stem == self._own_stem(settings):
            return True
        if _values(stored.run.settings, self.unhashed) != _values(settings, self.unhashed):
            return False
        is_of_its_length = "-steps" in stem.removeprefix(self._choices(settings)[1])
        return stored.run.settings["steps"] == settings["steps"] or not is_of_its_length


def _read(folder: RunFolder) -> Run:
    """With a damaged record the run keeps its folder, and fails there."""
    try:
        return Run.read(folder)
    except InpaintlabError:
        return Run(settings=folder.settings())
