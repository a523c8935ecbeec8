"""From overrides to jobs. This is the only code that composes with Hydra, and it does so before any job is launched."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from inpaintlab.builders import build_dataset
from inpaintlab.components import Component, targets_in
from inpaintlab.config import schema
from inpaintlab.config.composer import Composer
from inpaintlab.config.overrides import Overrides, grid, key_of, read_overrides, require_single, value_of, without_globs
from inpaintlab.config.resolve import escaped, resolve
from inpaintlab.config.schema import OWN_FOLDER, Evaluate, Train
from inpaintlab.errors import InpaintlabError
from inpaintlab.launch import hydra_folders
from inpaintlab.launch.forking import results_of
from inpaintlab.launch.launchers import launcher_of
from inpaintlab.progress import bar
from inpaintlab.runs.code import CodeReader, Sources
from inpaintlab.runs.folder import RunFolder
from inpaintlab.runs.identity import RunIdentity, deciding_settings
from inpaintlab.runs.lookup import Cell, find_folders
from inpaintlab.runs.names import evaluation_folder
from inpaintlab.runs.record import Run
from inpaintlab.spec import JobSpec
from inpaintlab.storage.ownership import local_path
from inpaintlab.storage.records import digest
from inpaintlab.tracking.sweeps import with_wandb_sweep

SCHEMAS: dict[str, type[Train] | type[Evaluate]] = {
    "train": Train,
    "check": schema.Check,
    "evaluate": Evaluate,
    "benchmark": schema.Benchmark,
}
FOLDER_KEYS = {"train": "run_dir", "check": "run_dir", "evaluate": "output"}
GRID_SWEEPER = "hydra._internal.core_plugins.basic_sweeper.BasicSweeper"
NOT_FOR_A_JOB = ("help", "hydra_help", "sweeper", "launcher")


@dataclass(frozen=True)
class Sweep:
    """A command's overrides, with the `hydra.sweeper.params` that they choose, and the config that all cells share."""

    overrides: Overrides
    outline: DictConfig
    multirun: bool

    @property
    def is_grid(self) -> bool:
        """Whether all cells are known at once. Other sweepers choose each from the scores of those before."""
        return self.outline.hydra.sweeper._target_ == GRID_SWEEPER


@dataclass(frozen=True)
class Plan:
    jobs: list[JobSpec]  # The cells whose settings are sound.
    problems: list[str] = field(default_factory=list)  # A message for each of the others.
    multirun: bool = False


class Planner:
    """Plans the jobs of one command.

    Args:
        callbacks: Those that were passed from Python. They count towards a run's identity.
        loaded: The source of plug-ins that this process has already imported, which is what a job in it would run.
    """

    def __init__(
        self,
        command: str,
        config_dir: str | Path | None = None,
        config_name: str | None = None,
        callbacks: Sequence[object] = (),
        loaded: Sources | None = None,
    ) -> None:
        self.command, self.composer = command, Composer(config_name or command, config_dir)
        self._callbacks, self._code = callbacks, CodeReader(loaded)
        self._training_images: dict[str, int] = {}

    def read(self, words: Sequence[str], multirun: bool) -> Sweep:
        """The sweep that a command line stands for. `hydra.mode: MULTIRUN` in a config counts as -m."""
        sweep = self.sweep(read_overrides(words, multirun), multirun)
        if not multirun and sweep.outline.hydra.mode is RunMode.MULTIRUN:
            return self.read(words, multirun=True)
        return sweep

    def sweep(self, overrides: Overrides, multirun: bool) -> Sweep:
        outline = self.composer.outline(overrides)
        with self.composer.explaining(overrides):
            params = [f"{key}={value}" for key, value in (outline.hydra.sweeper.get("params") or {}).items()]
        overrides = read_overrides(params, multirun=True).where(lambda key: key not in overrides) + overrides
        return Sweep(without_globs(overrides, self.composer.loader), outline, multirun)

    def one(self, words: Sequence[str]) -> JobSpec:
        """The job of a command without a sweep."""
        (spec,) = self.plan(self.sweep(read_overrides(words, multirun=False), multirun=False)).jobs
        return spec

    def plan(self, sweep: Sweep) -> Plan:
        drafts = self.draft(sweep)
        return replace(drafts, jobs=self.with_folders(drafts.jobs, sweep.multirun))

    def draft(self, sweep: Sweep, inherited: Mapping[str, str] | None = None) -> Plan:
        """The jobs of a sweep, still without their folders. `inherited` holds the swept values of an earlier stage."""
        cells = self._cells(sweep)
        keys = dict.fromkeys(key_of(line) for cell in cells for line in cell)
        swept = [key for key in keys if len({cell.keys.get(key) for cell in cells}) > 1]
        return self.draft_cells(cells, swept, sweep.multirun, inherited=inherited)

    def _cells(self, sweep: Sweep) -> list[Overrides]:
        if not sweep.is_grid:
            sweeper = sweep.outline.hydra.runtime.choices["hydra/sweeper"]
            raise InpaintlabError(
                f"hydra/sweeper={sweeper} is for `train -m` and `evaluate -m`. Elsewhere, sweep a grid."
            )
        if not sweep.multirun:
            require_single(sweep.overrides)
        if "experiment" not in sweep.overrides.swept():
            return grid(sweep.overrides)
        cells = []
        for experiment in grid(sweep.overrides.where("experiment".__eq__)):  # Each may bring its own sweep.
            try:
                own = self.sweep(sweep.overrides + experiment, multirun=True)
            except InpaintlabError:  # Its cells will fail on it by themselves.
                own = replace(sweep, overrides=sweep.overrides + experiment)
            cells += self._cells(own)
        return cells

    def draft_cells(
        self,
        cells: Sequence[Overrides],
        swept: Sequence[str],
        multirun: bool,
        first_number: int = 0,
        inherited: Mapping[str, str] | None = None,
    ) -> Plan:
        """Compose each cell. One that fails becomes a problem of the plan, unless all fail in the same way."""

        def attempt(number: int) -> JobSpec | InpaintlabError:
            try:
                return self.compose(cells[number], multirun, first_number + number)
            except InpaintlabError as error:
                return error

        specs, problems = [], []
        for outcome, cell in zip(bar(results_of(attempt, len(cells)), "planning", len(cells)), cells):
            typed = {key: cell.keys[key] for key in swept if key in cell}
            if isinstance(outcome, JobSpec):
                values = {key: value_of(line) for key, line in typed.items()}
                specs.append(replace(outcome, swept={**(inherited or {}), **values}))
            else:
                problems.append((" ".join(typed.values()), str(outcome)))
        if not specs and len({message for _, message in problems}) == 1:
            raise InpaintlabError(problems[0][1])
        specs = with_wandb_sweep(specs, swept, multirun, self.composer.name)
        return Plan(specs, [f"{cell}: {message}" for cell, message in problems], multirun)

    def compose(self, cell: Overrides, multirun: bool = False, number: int = 0) -> JobSpec:
        """Compose and validate one cell. `with_folders` then gives it its folder, its identity and its code."""
        config = self.composer.compose(cell)
        with self.composer.explaining(cell):
            config.hydra.mode = RunMode.MULTIRUN if multirun else RunMode.RUN
            config.hydra.job.num, config.hydra.job.id = number, str(number)
            if key := FOLDER_KEYS.get(self.command):
                hydra_folders.take_over(config, key, cell)
            plain = resolve(self.composer, config, cell, self._count_images)
            settings: Any = schema.validate(SCHEMAS[self.command], plain)
            launcher = launcher_of(config, settings, lambda: self.composer.chosen_keys(cell))
            hydra: Any = OmegaConf.to_container(config.hydra, enum_to_str=True)
            hydra = {name: value for name, value in hydra.items() if name not in NOT_FOR_A_JOB}
            hydra["job"]["env_set"] = escaped(dict(config.hydra.job.env_set))
            hydra["sweep"]["subdir"] = hydra_folders.own_subdir(config)
        return JobSpec(settings, launcher, hydra, cell)

    def with_folders(self, drafts: Sequence[JobSpec], multirun: bool) -> list[JobSpec]:
        """Finish the jobs that `draft` made. In a sweep, the folder that the user has named is the cells' parent."""
        if (key := FOLDER_KEYS.get(self.command)) is None:
            return list(drafts)
        folders: dict[int, Path] = {}
        cells: dict[int, Cell] = {}
        identities: dict[int, RunIdentity] = {}
        for number, draft in enumerate(drafts):
            settings = draft.settings
            if isinstance(settings, Train):
                identities[number] = RunIdentity.of(settings, self._code, self._callbacks)
            if subdir := draft.hydra["sweep"]["subdir"]:
                folder = folders[number] = (draft.folder / local_path(subdir)).resolve()
                if any(other == folder and drafts[index].settings != settings for index, other in folders.items()):
                    raise InpaintlabError(f"hydra.sweep.subdir gives two cells the folder {folder}")
            elif getattr(settings, key) and not multirun:
                folders[number] = draft.folder
            elif needy := [name for name, value in deciding_settings(settings).items() if OWN_FOLDER in str(value)]:
                raise InpaintlabError(
                    f"{needy[0]} needs the folder, whose name depends on it. Name the folder: {key}=DIR"
                )
            elif isinstance(settings, Train):
                cells[number] = Cell(identities[number], draft.swept)
            else:
                folders[number] = evaluation_folder(settings, draft.swept)
        find_folders(list(cells.values()))
        for number, cell in cells.items():
            assert cell.folder is not None
            folders[number], identities[number] = cell.folder, cell.identity.replaced(pinned=cell.pinned)
        return [
            self._finished(draft, key, folders[number], identities.get(number)) for number, draft in enumerate(drafts)
        ]

    def _finished(self, draft: JobSpec, key: str, folder: Path, identity: RunIdentity | None) -> JobSpec:
        plain = hydra_folders.with_own_folder(draft.settings.model_dump() | {key: str(folder)}, str(folder))
        settings, hydra = type(draft.settings).model_validate(plain), dict(draft.hydra)
        hydra["job"] = hydra_folders.with_own_folder(hydra["job"], str(folder))
        if identity and not draft.is_dev_run:
            identity = identity.replaced(settings=settings)
            with suppress(InpaintlabError):  # The job will fail on a damaged run by itself.
                if not settings.restart and RunFolder(folder).has_progress():
                    identity = Run.read(RunFolder(folder)).adopt(identity)
            settings = identity.settings
        sources = self.sources_of(draft)
        return replace(
            draft, settings=settings, hydra=hydra, identity=None if draft.is_dev_run else identity, sources=sources
        )

    def sources_of(self, spec: JobSpec) -> Sources:
        """The source of the plug-ins that a job's settings name or allow."""
        allowed = spec.settings.allow_class or []
        # An inpainter that was passed from Python has only a name there.
        targets = targets_in(spec.settings.model_dump(exclude={"inpainter"} if self._callbacks else None))
        return self._code.sources([*targets, *(allowed.split(",") if isinstance(allowed, str) else allowed)])

    def _count_images(self, dataset: Component) -> int:
        if (key := digest(dataset)) not in self._training_images:
            self._training_images[key] = len(build_dataset(dataset).train)
        return self._training_images[key]
