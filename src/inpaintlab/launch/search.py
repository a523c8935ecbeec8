"""Sweepers that choose each cell from the scores of those before, such as Optuna's."""

import logging
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from inpaintlab.config.composer import own_hydra_state
from inpaintlab.config.overrides import Overrides, is_hydras, read_overrides, swept_keys
from inpaintlab.errors import InpaintlabError
from inpaintlab.launch import hydra_folders, hydra_logs
from inpaintlab.launch.jobs import FOLDER_KEYS, Job, metric_of
from inpaintlab.launch.plan import Planner, Sweep
from inpaintlab.launch.starting import prepare
from inpaintlab.launch.sweep import print_states, run_jobs
from inpaintlab.launch.task import hydra_callbacks
from inpaintlab.metrics.names import higher_is_better

log = logging.getLogger(__name__)


class Trials(Launcher):
    """The sweeper's launcher. It plans each batch as a grid's cells are planned, and passes on what is unfinished."""

    def __init__(self, planner: Planner, sweep: Sweep) -> None:
        self.planner, self.sweep = planner, sweep
        self.jobs: dict[Path, Job] = {}
        self.failures: list[str] = []

    def setup(self, **_: Any) -> None:
        """Hydra's launcher is made for each batch, because it depends on the cells."""

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        trials = [self._plan(words, number) for number, words in enumerate(job_overrides, start=initial_job_idx)]
        jobs = [trial for trial in trials if isinstance(trial, Job)]
        prepare([job for job in jobs if job.folder not in self.jobs])
        self.jobs |= {job.folder: job for job in jobs}
        failed = run_jobs(jobs, first_number=initial_job_idx)
        return [self._result(trial, words, failed) for trial, words in zip(trials, job_overrides)]

    def _plan(self, words: Sequence[str], number: int) -> Job | InpaintlabError:
        drawn = read_overrides(words, multirun=False)
        swept = [key for key in drawn if key in swept_keys(self.sweep.overrides) or key not in self.sweep.overrides]
        cell = self.sweep.overrides | {key: drawn[key] for key in swept}
        try:
            (job,) = self.planner.plan_cells([cell], swept, multirun=True, first_number=number).jobs
            if metric_of(job.settings) != (metric := metric_of(self.sweep.outline)):
                raise InpaintlabError(f"The search compares {metric}, so a trial cannot have another monitor")
            Path(self.sweep.outline.hydra.sweep.dir).mkdir(parents=True, exist_ok=True)  # For the sweeper's results.
            return job
        except InpaintlabError as error:
            log.error(f"{' '.join(cell[key] for key in swept)}: {error}")
            return error

    def _result(self, trial: Job | InpaintlabError, words: Sequence[str], failed: set[Path]) -> JobReturn:
        result = JobReturn(overrides=list(words), status=JobStatus.COMPLETED)
        score = trial.score() if isinstance(trial, Job) and trial.folder not in failed else None
        result.return_value = score
        if score is None:
            reason = f"{trial.folder.name} has no {metric_of(trial.settings)}" if isinstance(trial, Job) else str(trial)
            self.failures.append(reason)
            result.status, result.return_value = JobStatus.FAILED, InpaintlabError(reason)
        return result


def search(planner: Planner, sweep: Sweep) -> int:
    """Returns the exit code."""
    trials, config = Trials(planner, sweep), sweep.outline
    swept = swept_keys(sweep.overrides)
    fixed = {key: override for key, override in sweep.overrides.items() if key not in swept}
    with planner.composer.explaining(fixed):
        _prepare_config(planner, config, fixed)
    hooks = hydra_callbacks(config)
    context = HydraContext(planner.composer.loader, hooks)
    unused: Any = None  # A sweeper only passes its task on to the launcher that `trials` replaces.
    try:
        with own_hydra_state(), hydra_logs.showing("hydra_plugins.hydra_optuna_sweeper"):
            HydraConfig.instance().set_config(config)
            hooks.on_multirun_start(config=config, config_name=planner.composer.name)
            sweeper = Plugins.instance().instantiate_sweeper(hydra_context=context, task_function=unused, config=config)
            getattr(sweeper, "sweeper", sweeper).launcher = trials  # Hydra's plug-ins wrap the class that sweeps.
            sweeper.sweep([override for key, override in sweep.overrides.items() if not is_hydras(key)])
            hooks.on_multirun_end(config=config, config_name=planner.composer.name)
    except InpaintlabError:
        raise
    except Exception as error:  # Each sweeper has its own errors.
        if trials.failures and not any(job.score() for job in trials.jobs.values()):
            raise InpaintlabError(f"No trial has a score. The first: {trials.failures[0]}") from error
        raise InpaintlabError(f"The {config.hydra.runtime.choices['hydra/sweeper']} sweeper: {error}") from error
    print_states([job for job in trials.jobs.values() if job.keeps_a_run])
    return int(bool(trials.failures))


def _prepare_config(planner: Planner, config: DictConfig, fixed: Overrides) -> None:
    config.hydra.mode = RunMode.MULTIRUN
    hydra_folders.take_over(config, FOLDER_KEYS[planner.command], fixed)
    if "params" in config.hydra.sweeper:
        config.hydra.sweeper.params = None  # They are among the overrides.
    config.hydra.launcher = {"_target_": "hydra._internal.core_plugins.basic_launcher.BasicLauncher"}  # See `Trials`.
    HydraConfig.instance().set_config(config)
    OmegaConf.set_readonly(config.hydra, False)
    OmegaConf.set_cache(config, OmegaConf.get_cache(config))
    config.hydra.sweep.dir = str(Path(config.hydra.sweep.dir).expanduser().resolve())
    planner.composer.resolved_once = OmegaConf.get_cache(config)
    if config.hydra.sweeper._target_.endswith(".OptunaSweeper"):
        _optuna_defaults(config, planner.composer.chosen_keys(fixed))


def _optuna_defaults(config: DictConfig, chosen: set[str]) -> None:
    """Optuna's own would seek the worst PSNR, end at the first failed trial, and draw other trials each time."""
    sweeper, metric = config.hydra.sweeper, metric_of(config)
    direction = "maximize" if higher_is_better(metric, config.protocol) else "minimize"
    if "hydra.sweeper.direction" not in chosen:
        sweeper.direction = direction
    elif OmegaConf.is_list(sweeper.direction) and len(sweeper.direction) > 1:
        raise InpaintlabError(f"hydra.sweeper.direction takes one direction, because a trial returns only {metric}")
    elif direction not in str(sweeper.direction):
        log.warning(f"hydra.sweeper.direction={sweeper.direction} seeks the worst {metric}")
    if "hydra.sweeper.max_failure_rate" not in chosen:
        sweeper.max_failure_rate = 1.0
    if sweeper.storage and version("optuna").startswith("2.") and not version("sqlalchemy").startswith("1."):
        raise InpaintlabError("hydra.sweeper.storage: Hydra's Optuna 2 needs `pip install 'sqlalchemy<2' alembic`")
    # A stored study goes on from its trials, and a fixed seed would draw its first ones again.
    if sweeper.storage is None and "seed" in sweeper.sampler and sweeper.sampler.seed is None:
        sweeper.sampler.seed = 0
