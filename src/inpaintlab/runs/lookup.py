"""The folder of a training job that names none: that of the same run if there is one, or else a new one."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from inpaintlab.config.schema import is_operational
from inpaintlab.errors import InpaintlabError
from inpaintlab.runs.folder import RunFolder, Status
from inpaintlab.runs.identity import TEST_KEYS, RunIdentity, deciding_settings
from inpaintlab.runs.names import choices_of, run_name
from inpaintlab.runs.record import Run
from inpaintlab.runs.resume import can_continue
from inpaintlab.storage.records import Flat, differences, digest, leaves


@dataclass
class Cell:
    """A job that needs a folder.

    Attributes:
        swept: Its value of each swept key, as it was typed.
        own_keys: The keys of `traits` in which it differs from other cells that are the same run.
    """

    identity: RunIdentity
    swept: Mapping[str, str] = field(default_factory=dict)
    own_keys: list[str] = field(default_factory=list)
    folder: Path | None = None

    def traits(self, of: RunIdentity) -> Flat:
        """The settings in which two cells can be one run, and still need a folder each: length, test and the swept."""
        swept = tuple(f"{key}." for key in self.swept if is_operational(key))
        plain = leaves(of.settings.model_dump(include={key.partition(".")[0] for key in swept}))
        operational = {key: value for key, value in plain.items() if f"{key}.".startswith(swept)}
        return {"steps": of.settings.steps} | of.limits | of.test | operational

    @property
    def pinned(self) -> list[str]:
        """Those of its own keys that another job could change only by training it on or scoring it anew."""
        return list(filter(_is_length_or_test, self.own_keys))


@dataclass(frozen=True)
class _Stored:
    folder: RunFolder
    run: Run
    status: Status


def find_folders(cells: Sequence[Cell]) -> None:
    """Give each cell its folder. Cells that are equal in all respects get the same one."""
    index, groups = _Index(), defaultdict(list)
    for cell in cells:
        job = cell.identity
        place = job.settings.folder, choices_of(job.settings)
        groups[place, digest([job.training, job.places, job.code, job.callbacks])].append(cell)
    leaders: dict[int, Cell] = {}
    for group in groups.values():
        traits = [cell.traits(cell.identity) for cell in group]
        differing = {key for each in traits for key in differences(each, traits[0]) if _is_length_or_test(key)}
        for cell, own in zip(group, traits):
            swept = {key for each in traits for key in each if _is_swept(key, cell)}
            cell.own_keys = sorted(differing | swept)
            leaders[id(cell)] = next(other for other, same in zip(group, traits) if same == own)

    distinct = [cell for cell in cells if leaders[id(cell)] is cell]
    taken: set[Path] = set()
    # A run that is just what a cell asks for goes to that cell, before another can extend it.
    for is_exact in (True, False):
        for has_inputs in (_has_same_contents, _has_same_places):
            for cell in (cell for cell in distinct if cell.folder is None):
                if path := _first_match(cell, index, taken, is_exact, has_inputs):
                    cell.folder = path
                    taken.add(path)
    for cell in distinct:
        cell.folder = cell.folder or _new_folder(cell, index, taken)
    for cell in cells:
        cell.folder = leaders[id(cell)].folder


def _is_swept(key: str, cell: Cell) -> bool:
    names = ["steps" if name == "epochs" else name for name in cell.swept]
    return any(f"{key}.".startswith(f"{name}.") for name in names)


def _is_length_or_test(key: str) -> bool:
    return key.startswith(("steps", "trainer.max_time", "callbacks.", "passed.", *TEST_KEYS))


def _first_match(
    cell: Cell, index: "_Index", taken: set[Path], is_exact: bool, has_inputs: Callable[[_Stored, RunIdentity], bool]
) -> Path | None:
    candidates = index.alike(cell.identity)
    if has_inputs is _has_same_contents and all(each.run.places == cell.identity.places for each in candidates):
        return None  # Nothing has moved, so no data has to be read.
    for stored in (each for each in candidates if each.folder.path not in taken):
        run, job = stored.run, stored.run.adopt(cell.identity)
        changed = set(differences(cell.traits(run), cell.traits(job)))
        fits = not changed if is_exact else not changed & {*cell.own_keys, *run.pinned}
        is_within = (stored.status.step or 0) <= job.settings.steps
        if fits and is_within and can_continue(run, job, stored.status) and has_inputs(stored, job):
            return stored.folder.path
    return None


def _has_same_places(stored: _Stored, job: RunIdentity) -> bool:
    """Inputs that were changed in place must be refused there, and not begin a second run without a word."""

    def trained_on(places: Flat) -> Flat:
        return {key: path for key, path in places.items() if not key.startswith(TEST_KEYS)}

    if stored.run.has_trained(job, stored.status):
        return trained_on(stored.run.places) == trained_on(job.places)
    return stored.run.places == job.places


def _has_same_contents(stored: _Stored, job: RunIdentity) -> bool:
    from inpaintlab.runs.inputs import has_same_inputs

    source, earlier = Path(job.settings.init_from or ""), Path(stored.run.settings.init_from or "")
    with suppress(InpaintlabError):
        if source.name != earlier.name and RunFolder(source).status().state not in ("finished", "missing"):
            return False  # A first stage on its way passes through the weights of a shorter one.
        return stored.folder.has_progress() and has_same_inputs(stored.folder, stored.run, job)
    return False


def _new_folder(cell: Cell, index: "_Index", taken: set[Path]) -> Path:
    job, traits = cell.identity, cell.traits(cell.identity)
    own = {key: traits.get(key) for key in cell.own_keys}
    swept = {**cell.swept, **({"steps": str(own["steps"])} if "steps" in own and not _is_swept("steps", cell) else {})}
    hashes = (digest([deciding_settings(job.settings), job.code, job.callbacks, own, attempt]) for attempt in count())
    paths = (job.settings.folder / run_name(job.settings, swept, hashed) for hashed in hashes)
    path = next(path for path in paths if path not in taken and path not in index.begun)
    taken.add(path)
    return path


class _Index:
    """The stored runs whose names begin like a job's. The rest of a name does not count: a run is what it records."""

    def __init__(self) -> None:
        self.begun: set[Path] = set()
        self._runs: dict[tuple[Path, str], dict[str, list[_Stored]]] = {}

    def alike(self, job: RunIdentity) -> list[_Stored]:
        parent, choices = key = job.settings.folder, choices_of(job.settings)
        if key not in self._runs:
            self._runs[key] = defaultdict(list)
            for path in sorted(parent.glob(f"{choices}-*")):
                if re.search(r"-[0-9a-f]{8}$", path.name) and (stored := _read(RunFolder(path))):
                    self._runs[key][_numbers(stored.run)].append(stored)
                    self.begun |= {path} if stored.folder.has_progress() else set()
        return self._runs[key].get(_numbers(job), [])


def _numbers(identity: RunIdentity) -> str:
    """A digest that the same run must have, so that a large sweep need not compare every cell with every run."""
    return digest({key: value for key, value in identity.training.items() if not isinstance(value, str)})


def _read(folder: RunFolder) -> _Stored | None:
    """With a damaged record the run keeps its folder, and its job fails there."""
    with suppress(InpaintlabError):
        return _Stored(folder, Run.read(folder), folder.status())
    with suppress(InpaintlabError):
        return _Stored(folder, Run.of_record(folder.read_settings(), {}, folder), folder.status())
    return None
