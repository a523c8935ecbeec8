"""The folder of a job that names none: that of the same run if there is one, or else a new one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, product
from pathlib import Path
from typing import Any

from inpaintlab.config.identity import Run
from inpaintlab.config.overrides import is_hydras, is_path
from inpaintlab.config.resolve import LABELLED_GROUPS, Settings
from inpaintlab.config.schema import Evaluate, Train
from inpaintlab.config.settings import deciding, is_operational, places, with_places
from inpaintlab.errors import InpaintlabError
from inpaintlab.launch.hydra_folders import OWN_FOLDER, with_own_folder
from inpaintlab.launch.jobs import FOLDER_KEYS, Job
from inpaintlab.storage.records import digest, flatten
from inpaintlab.storage.run_folder import RunFolder

SWEPT_LETTERS = 60  # File systems take names of up to 255 bytes.
IN_EVERY_NAME = (*LABELLED_GROUPS, "ablation", "seed", "checkpoint", "predictions", "baseline")


def give_folders(jobs: Sequence[Job], swept: set[str], multirun: bool, planned: dict[Path, Path]) -> None:
    """Writes each job's folder into its settings. In a sweep, the folder that the user named is the cells' parent."""
    key = FOLDER_KEYS[jobs[0].command]
    given: dict[str, Job] = {}
    for job in jobs:
        if subdir := job.hydra["sweep"]["subdir"]:
            job.settings[key] = str(Path(job.settings[key] or job.settings["runs"], subdir).resolve())
            if given.setdefault(job.settings[key], job).settings != job.settings:
                raise InpaintlabError(f"hydra.sweep.subdir gives two cells the folder {job.settings[key]}")
    unnamed = [job for job in jobs if not job.hydra["sweep"]["subdir"] and (multirun or job.settings[key] is None)]
    for job in unnamed:
        for name, value in with_places(job.settings, Train if key == "run_dir" else Evaluate).items():
            if OWN_FOLDER in str(value):
                raise InpaintlabError(f"{name} needs the folder, whose name depends on it. Name the folder: {key}=DIR")
    if "experiment" in swept:
        swept = swept | _tell_experiments_apart(jobs)
    folders = RunFinder(swept, planned).folders(unnamed) if key == "run_dir" else map(output_folder, unnamed)
    for job, folder in zip(unnamed, folders):
        job.settings[key] = str(folder)
    for job in jobs:
        for part in (job.settings, job.hydra["job"]["env_set"]):
            part.update(with_own_folder(part, job.settings[key]))


def _tell_experiments_apart(jobs: Sequence[Job]) -> set[str]:
    """Two may differ only in how long they run or in their callbacks, which the hash leaves out."""
    keys = {key for key in ("steps", "trainer", "callbacks") if len({digest(j.settings.get(key)) for j in jobs}) > 1}
    for job, key in product(jobs, keys):
        value = job.settings[key]
        job.swept.setdefault(key, str(value) if key == "steps" else digest(value)[:4])
    return keys


def _stem(words: Sequence[str]) -> str:
    return re.sub(r"[^\w.+-]", "_", "-".join(words))


def _values(settings: Settings, keys: Sequence[str]) -> list[Any]:
    leaves = list(flatten(settings))
    return [[value for name, value in leaves if f"{name}.".startswith(f"{key}.")] for key in keys]


def _swept_words(job: Job, keys: Iterable[str]) -> list[str]:
    """Such as `steps2000` and `model.fusion_conv`."""
    words = []
    for key in keys:
        text = job.swept.get(key, str(job.settings.get(key))).strip("'\"[]")
        if re.fullmatch(r"-?\d*\.\d+(e-?\d+)?", text):
            text = f"{float(text):.6g}"
        elif is_path(key):
            text = Path(text).name
        words.append(f"{key}{'' if text[:1].isdecimal() else '_'}{text[-40:]}")
    name = "-".join(words).encode()[:SWEPT_LETTERS].decode(errors="ignore")
    return [name] if name else []


def _distinct_words(job: Job, keys: Sequence[str]) -> list[str]:
    """For values that the hash leaves out. Two of them must not be shortened to the same words."""
    words, typed = _swept_words(job, keys), [job.swept.get(key, "") for key in keys]
    is_whole = all(_stem([text]) in _stem(words) and "_" not in _stem([text]) for text in typed)
    return words if is_whole and len(_stem(words).encode()) < SWEPT_LETTERS else [*words, digest(typed)[:4]]


def _named_keys(job: Job) -> list[str]:
    return [key for key in job.swept if key not in IN_EVERY_NAME and not is_hydras(key)]


def output_folder(job: Job) -> Path:
    settings = job.settings
    source = settings["baseline"] or Path(settings["checkpoint"] or settings["predictions"] or "inputs").name
    keys = [key for key in _named_keys(job) if key != "protocol"]
    unhashed = _distinct_words(job, sorted(key for key in keys if is_operational(key, Evaluate)))
    others = _swept_words(job, [key for key in keys if not is_operational(key, Evaluate)])
    parent, hashed = Path(settings["output"] or settings["runs"]), digest(with_places(settings, Evaluate))[:8]
    plain, named = (
        parent / _stem([source[:80], settings["protocol"]["name"], *words, hashed])
        for words in (unhashed, others + unhashed)
    )
    return plain if plain.exists() else named  # The same evaluation may have been made outside this sweep.


@dataclass(frozen=True)
class _Stored:
    folder: RunFolder
    run: Run

    def lies_like(self, settings: Settings) -> bool:
        return places(self.run.settings) == places(self.run.adopt(settings))

    def has_inputs_of(self, settings: Settings) -> bool:
        from inpaintlab.api import inputs

        with suppress(InpaintlabError):
            source, earlier = (Path(each["init_from"] or "") for each in (settings, self.run.settings))
            if source.name != earlier.name and RunFolder(source).status()["state"] not in ("finished", "missing"):
                return False  # A first stage on its way passes through the weights of a shorter one.
            if self.folder.has_progress() and not inputs.changed_start(self.folder, self.run, settings):
                return inputs.has_same_data(self.folder, self.run, settings, thorough=False)
        return False


def _likeness(settings: Settings) -> str:
    """Leaves out what `Run.adopt` may change."""
    adopted = "protocol.own_", "protocol.metrics"
    return digest({key: value for key, value in deciding(settings).items() if not key.startswith(adopted)})


class RunFinder:
    """A name ends in a hash of the settings that the run began with. Runs are found by what they record, though, so
    neither moved inputs nor the names that another version gave lose one."""

    def __init__(self, swept: set[str], planned: dict[Path, Path]) -> None:
        """`planned` keeps new folders by their name without swept values, so that two grids share a common cell."""
        self.planned = planned
        # Cells that differ only in these are one run by any other measure, and still need a folder each.
        settings = (key for key in swept if key.partition(".")[0] in Train.model_fields)
        self.unhashed = sorted(filter(is_operational, settings))
        self._stored: dict[tuple[Path, str], dict[str, list[_Stored]]] = {}

    def folders(self, jobs: Sequence[Job]) -> list[Path]:
        cells, found = [job.settings for job in jobs], [self._find(job) for job in jobs]
        moved_to = {id(stored) for stored, cell in zip(found, cells) if stored and not stored.lies_like(cell)}
        for number, (stored, settings) in enumerate(zip(found, cells)):
            if stored and id(stored) in moved_to and not stored.has_inputs_of(settings):
                found[number] = None  # Its inputs have gone to another cell's place, and others have taken theirs.
        return [stored.folder.path if stored else self._new(job) for stored, job in zip(found, jobs)]

    def _choices(self, settings: Settings) -> tuple[Path, str]:
        words = [label for label in settings["labels"].values() if label != "none"] + [f"seed{settings['seed']}"]
        return Path(settings["run_dir"] or settings["runs"]), _stem(words)

    def _own_stem(self, job: Job) -> str:
        others = _swept_words(job, [key for key in _named_keys(job) if key not in self.unhashed])
        return _stem([self._choices(job.settings)[1], *others, *_distinct_words(job, self.unhashed)])

    def _new(self, job: Job) -> Path:
        parent, choices = self._choices(job.settings)
        taken = [stored.folder for alike in self._named_like(job.settings).values() for stored in alike]
        for attempt in count():
            hashed = digest([with_places(job.settings, Train), attempt])[:8]
            path = parent / f"{self._own_stem(job)}-{hashed}"
            if not any(folder.path == path and folder.has_progress() for folder in taken):
                break
        return self.planned.setdefault(parent / _stem([choices, *_distinct_words(job, self.unhashed), hashed]), path)

    def _named_like(self, settings: Settings) -> dict[str, list[_Stored]]:
        parent, choices = key = self._choices(settings)
        if key not in self._stored:
            self._stored[key] = defaultdict(list)
            for path in sorted(parent.glob(f"{choices}-*")):
                if re.search(r"-[0-9a-f]{8}$", path.name):
                    with suppress(InpaintlabError, KeyError):
                        stored = _Stored(RunFolder(path), _read(RunFolder(path)))
                        self._stored[key][_likeness(stored.run.settings)].append(stored)
        return self._stored[key]

    def _find(self, job: Job) -> _Stored | None:
        settings = job.settings
        alike = self._named_like(settings).get(_likeness(settings), [])
        alike = [
            stored for stored in alike if not stored.run.changed_settings(settings) and self._may_take(stored, job)
        ]
        alike.sort(
            key=lambda stored: (
                not stored.lies_like(settings),
                stored.run.settings["steps"] != settings["steps"],
                stored.folder.path.name[:-9] != self._own_stem(job),
            )
        )
        in_place = [stored for stored in alike if stored.lies_like(settings)]
        if len(in_place) < len(alike):
            for stored in alike:
                if stored.has_inputs_of(settings):
                    return stored
        # Inputs that were changed in place must be refused there, not begin a second run without a word.
        return in_place[0] if in_place else None

    def _may_take(self, stored: _Stored, job: Job) -> bool:
        settings, stem = job.settings, stored.folder.path.name[:-9]
        if stem == self._own_stem(job):
            return True
        if _values(stored.run.settings, self.unhashed) != _values(settings, self.unhashed):
            return False
        is_of_its_length = re.search("-steps|-epochs", stem.removeprefix(self._choices(settings)[1]))
        return stored.run.settings["steps"] == settings["steps"] or not is_of_its_length


def _read(folder: RunFolder) -> Run:
    """With a damaged record the run keeps its folder, and fails there."""
    try:
        return Run.read(folder)
    except InpaintlabError:
        return Run(settings=folder.settings())
