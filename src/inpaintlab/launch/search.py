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

from inpaintlab import logs
from inpaintlab.config.composer import own_hydra_state
from inpaintlab.config.overrides import Overrides, is_hydras, key_of, read_overrides
from inpaintlab.errors import InpaintlabError
from inpaintlab.launch import hydra_folders
from inpaintlab.launch.hydra_job import hydra_callbacks, score_of
from inpaintlab.launch.plan import FOLDER_KEYS, Planner, Sweep
from inpaintlab.launch.submit import prepare, print_states, submit
from inpaintlab.metrics.names import higher_is_better
from inpaintlab.runs.folder import RunFolder
from inpaintlab.spec import JobSpec
from inpaintlab.storage.ownership import holds, local_path, require_replaceable
from inpaintlab.storage.records import read_record

TEST_KEYS = ("protocol", "test_images", "val_images", "max_images", "image_size")

log = logging.getLogger(__name__)


class Trials(Launcher):
    """The sweeper's launcher. It plans each batch as a grid's cells are planned, and submits what is unfinished."""

    def __init__(self, planner: Planner, sweep: Sweep) -> None:
        self.planner, self.sweep = planner, sweep
        self.specs: dict[Path, JobSpec] = {}
        self.failures: list[str] = []
        self._protocols: set[str] = set()

    def setup(self, **_: Any) -> None:
        """Do nothing. Hydra's real launcher is made for each batch, because it depends on the cells."""

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        trials = [self._plan(words, number) for number, words in enumerate(job_overrides, start=initial_job_idx)]
        specs = [trial for trial in trials if isinstance(trial, JobSpec)]
        prepare([spec for spec in specs if spec.folder not in self.specs])
        self.specs |= {spec.folder: spec for spec in specs}
        failed = submit(specs, first_number=initial_job_idx)
        return [self._result(trial, words, failed) for trial, words in zip(trials, job_overrides)]

    def _plan(self, words: Sequence[str], number: int) -> JobSpec | InpaintlabError:
        typed = self.sweep.overrides
        drawn = read_overrides(words, multirun=False).where(lambda key: key in typed.swept() or key not in typed)
        try:
            drafts = self.planner.draft_cells([typed + drawn], [*map(key_of, drawn)], True, first_number=number)
            (spec,) = self.planner.with_folders(drafts.jobs, multirun=True)
            if spec.settings.metric != (metric := _metric_of(self.sweep.outline)):
                raise InpaintlabError(f"The search compares {metric}, so a trial cannot have another monitor")
            Path(self.sweep.outline.hydra.sweep.dir).mkdir(parents=True, exist_ok=True)  # For the sweeper's results.
            return spec
        except InpaintlabError as error:
            log.error(f"{' '.join(drawn)}: {error}")
            return error

    def _result(self, trial: JobSpec | InpaintlabError, words: Sequence[str], failed: set[Path]) -> JobReturn:
        result = JobReturn(overrides=list(words), status=JobStatus.COMPLETED)
        result.return_value = score = (
            score_of(trial) if isinstance(trial, JobSpec) and trial.folder not in failed else None
        )
        if isinstance(trial, JobSpec) and score is not None:
            self._protocols.add(read_record(RunFolder(trial.folder).results)["protocol_id"])
            if len(self._protocols) > 1:
                raise InpaintlabError(
                    f"{trial.folder.name} was scored on other images or masks than the trials before it, "
                    "so the search has no best"
                )
        else:
            reason = f"{trial.folder.name} has no {trial.settings.metric}" if isinstance(trial, JobSpec) else str(trial)
            self.failures.append(reason)
            result.status, result.return_value = JobStatus.FAILED, InpaintlabError(reason)
        return result


def _metric_of(config: DictConfig) -> str:
    return config.monitor if "monitor" in config else config.protocol.metrics[0]


def search(planner: Planner, sweep: Sweep) -> int:
    """Run a search, and return the exit code."""
    trials, config, fixed = Trials(planner, sweep), sweep.outline, sweep.overrides.fixed()
    for line in sweep.overrides.swept().where(lambda key: key.partition(".")[0] in TEST_KEYS):
        raise InpaintlabError(f"{line} changes the test, so no trial would be the best. Sweep it as a grid instead.")
    with planner.composer.explaining(fixed):
        _prepare_config(planner, config, fixed)
    best = Path(config.hydra.sweep.dir, "optimization_results.yaml")
    require_replaceable([best], holds(best, b"name: ", b"best_"), FOLDER_KEYS[planner.command])
    hooks = hydra_callbacks(config)
    context = HydraContext(planner.composer.loader, hooks)
    unused: Any = None  # A sweeper only passes its task on to the launcher that `trials` replaces.
    try:
        with own_hydra_state(), logs.showing("hydra_plugins.hydra_optuna_sweeper"):
            HydraConfig.instance().set_config(config)
            hooks.on_multirun_start(config=config, config_name=planner.composer.name)
            sweeper = Plugins.instance().instantiate_sweeper(hydra_context=context, task_function=unused, config=config)
            getattr(sweeper, "sweeper", sweeper).launcher = trials  # Hydra's plug-ins wrap the class that sweeps.
            sweeper.sweep(list(sweep.overrides.where(lambda key: not is_hydras(key))))
            hooks.on_multirun_end(config=config, config_name=planner.composer.name)
    except InpaintlabError:
        raise
    except Exception as error:  # Each sweeper has its own errors.
        if trials.failures and not any(map(score_of, trials.specs.values())):
            raise InpaintlabError(f"No trial has a score. The first: {trials.failures[0]}") from error
        raise InpaintlabError(f"The {config.hydra.runtime.choices['hydra/sweeper']} sweeper: {error}") from error
    print_states(list(trials.specs.values()))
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
    config.hydra.sweep.dir = str(local_path(config.hydra.sweep.dir).resolve())
    planner.composer.resolved_once = OmegaConf.get_cache(config)
    if "direction" in config.hydra.sweeper and "max_failure_rate" in config.hydra.sweeper:
        _optuna_defaults(config, planner.composer.chosen_keys(fixed))


def _optuna_defaults(config: DictConfig, chosen: set[str]) -> None:
    """Change Optuna's defaults, which would seek the worst PSNR, end at a failed trial, and never draw the same."""
    sweeper, metric = config.hydra.sweeper, _metric_of(config)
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
