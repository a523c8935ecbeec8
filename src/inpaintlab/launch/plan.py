"""From overrides to jobs. Every cell is composed and checked here, before any is launched."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from inpaintlab.config import schema
from inpaintlab.config.composer import Composer
from inpaintlab.config.overrides import (
    Overrides,
    grid,
    read_overrides,
    require_single,
    swept_keys,
    value_of,
    without_globs,
)
from inpaintlab.config.resolve import escaped, resolve
from inpaintlab.errors import InpaintlabError
from inpaintlab.launch import hydra_folders
from inpaintlab.launch.forking import results_of
from inpaintlab.launch.jobs import FOLDER_KEYS, Job
from inpaintlab.launch.launchers import launcher_settings
from inpaintlab.launch.wandb_cells import prepare_for_wandb
from inpaintlab.progress import bar

SCHEMAS: dict[str, type[schema.Common]] = {
    "train": schema.Train,
    "check": schema.Check,
    "evaluate": schema.Evaluate,
    "benchmark": schema.Benchmark,
}
NOT_FOR_A_JOB = ("help", "hydra_help", "sweeper", "launcher")


@dataclass(frozen=True)
class Sweep:
    """Overrides, with the `hydra.sweeper.params` that they choose, and the config that their cells share."""

    overrides: Overrides
    outline: DictConfig
    multirun: bool

    @property
    def is_grid(self) -> bool:
        """Other sweepers choose each cell from the scores of those before."""
        return self.outline.hydra.sweeper._target_.endswith(".BasicSweeper")


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]  # The cells whose settings are sound.
    problems: list[str] = field(default_factory=list)  # A message for each of the others.
    multirun: bool = False


class Planner:
    def __init__(self, command: str, config_dir: str | Path | None = None, config_name: str | None = None) -> None:
        self.command, self.composer = command, Composer(config_name or command, config_dir)
        self._planned: dict[Path, Path] = {}

    def read(self, words: Sequence[str], multirun: bool) -> Sweep:
        """`hydra.mode: MULTIRUN` stands for -m."""
        sweep = self.sweep(read_overrides(words, multirun), multirun)
        if not multirun and sweep.outline.hydra.mode is RunMode.MULTIRUN:
            return self.read(words, multirun=True)
        return sweep

    def sweep(self, overrides: Overrides, multirun: bool) -> Sweep:
        outline = self.composer.outline(overrides)
        with self.composer.explaining(overrides):
            params = [f"{key}={value}" for key, value in (outline.hydra.sweeper.get("params") or {}).items()]
        overrides = read_overrides(params, multirun=True) | overrides
        return Sweep(without_globs(overrides, self.composer.loader), outline, multirun)

    def one(self, words: Sequence[str]) -> Job:
        (job,) = self.plan(self.sweep(read_overrides(words, multirun=False), multirun=False)).jobs
        return job

    def plan(self, sweep: Sweep, inherited: Mapping[str, str] | None = None) -> Plan:
        """`inherited` holds swept values of an earlier stage, which name the folders too."""
        cells = self._cells(sweep)
        keys = dict.fromkeys(key for cell in cells for key in cell)
        swept = [key for key in keys if len({cell.get(key) for cell in cells}) > 1]
        return self.plan_cells(cells, swept, sweep.multirun, inherited=inherited)

    def _cells(self, sweep: Sweep) -> list[Overrides]:
        if not sweep.is_grid:
            sweeper = sweep.outline.hydra.runtime.choices["hydra/sweeper"]
            raise InpaintlabError(
                f"hydra/sweeper={sweeper} is for `train -m` and `evaluate -m`. Elsewhere, sweep a grid."
            )
        if not sweep.multirun:
            require_single(sweep.overrides)
        if "experiment" not in swept_keys(sweep.overrides):
            return grid(sweep.overrides)
        cells = []
        for experiment in grid({"experiment": sweep.overrides["experiment"]}):  # Each may bring its own sweep.
            try:
                own = self.sweep(sweep.overrides | experiment, multirun=True)
            except InpaintlabError:  # Its cells will fail on it by themselves.
                own = replace(sweep, overrides=sweep.overrides | experiment)
            cells += self._cells(own)
        return cells

    def plan_cells(
        self,
        cells: Sequence[Overrides],
        swept: Sequence[str],
        multirun: bool,
        first_number: int = 0,
        inherited: Mapping[str, str] | None = None,
    ) -> Plan:
        def attempt(number: int) -> Job | InpaintlabError:
            try:
                return self.job(cells[number], multirun, first_number + number)
            except InpaintlabError as error:
                return error

        jobs, problems = [], []
        for outcome, cell in zip(bar(results_of(attempt, len(cells)), "planning", len(cells)), cells):
            values = {key: value_of(cell[key]) for key in swept if key in cell}
            if isinstance(outcome, Job):
                jobs.append(replace(outcome, swept={**(inherited or {}), **values}))
            else:
                problems.append((" ".join(cell[key] for key in values), str(outcome)))
        if not jobs and len({message for _, message in problems}) == 1:
            raise InpaintlabError(problems[0][1])
        if jobs and self.command in FOLDER_KEYS:
            from inpaintlab.launch.folders import give_folders

            prepare_for_wandb(jobs, swept, multirun, self.composer.name)
            give_folders(jobs, set(swept), multirun, self._planned)
        return Plan(jobs, [f"{cell}: {message}" for cell, message in problems], multirun)

    def job(self, cell: Overrides, multirun: bool = False, number: int = 0) -> Job:
        """One cell, whose folder may still have to be chosen."""
        config = self.composer.compose(cell)
        key = FOLDER_KEYS.get(self.command)
        with self.composer.explaining(cell):
            config.hydra.mode = RunMode.MULTIRUN if multirun else RunMode.RUN
            config.hydra.job.num, config.hydra.job.id = number, str(number)
            if key:
                hydra_folders.take_over(config, key, cell)
            raw = resolve(self.composer, config, cell)
            settings = schema.validate(SCHEMAS[self.command], raw).model_dump()
            hydra: Any = OmegaConf.to_container(config.hydra, enum_to_str=True)
            hydra = {name: value for name, value in hydra.items() if name not in NOT_FOR_A_JOB}
            hydra["launcher"] = launcher_settings(config, settings, lambda: self.composer.chosen_keys(cell))
            hydra["job"]["env_set"] = escaped(dict(config.hydra.job.env_set))
            hydra["sweep"]["subdir"] = hydra_folders.own_subdir(config)
        return Job(self.command, settings, cell, hydra=hydra)
