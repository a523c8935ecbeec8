"""Running a job inside Hydra's `run_job`, which brings `HydraConfig`, `hydra.job` and `hydra.callbacks`."""

import logging
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus, run_job
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict

from inpaintlab import logs
from inpaintlab.config.composer import own_hydra_state
from inpaintlab.config.overrides import is_hydras, quote
from inpaintlab.config.resolve import escaped
from inpaintlab.config.schema import Train
from inpaintlab.distributed.supervisor import supervise
from inpaintlab.errors import InpaintlabError, Interrupted
from inpaintlab.runs.folder import RunFolder
from inpaintlab.runs.scores import final_score
from inpaintlab.spec import JobSpec
from inpaintlab.storage.records import digest

log = logging.getLogger(__name__)


class CellFailed(InpaintlabError):
    """A cell has failed, and its cause has been logged where it ran."""


@dataclass(frozen=True)
class StoredSpecs:
    """The specs of one launch, on disk. It stands in for Hydra's config loader, which would compose each cell again."""

    folder: Path

    def store(self, spec: JobSpec, place: str) -> list[str]:
        """Write a spec, and return the overrides under which a launcher will ask for it. `place` is such as "2/5"."""
        key = "run_dir" if isinstance(spec.settings, Train) else "output"
        overrides = [
            *spec.overrides.where(lambda name: not is_hydras(name) and name != key),
            f"{key}={quote(spec.folder)}",
        ]
        self._path(overrides).write_bytes(pickle.dumps((spec, place)))
        return overrides

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        path = self._path(sweep_overrides)
        config = job_config(pickle.loads(path.read_bytes())[0])
        with open_dict(config.hydra.runtime):
            config.hydra.runtime.spec = escaped(str(path))
        return config

    def _path(self, overrides: list[str]) -> Path:
        return self.folder / f"{digest(overrides)}.pickle"


def job_config(spec: JobSpec) -> DictConfig:
    """The config that Hydra would have composed, with the job's folder as `hydra.runtime.output_dir`."""
    folder = Path.cwd() if spec.is_dev_run else spec.folder
    places = {"run": {"dir": str(folder)}, "sweep": {"dir": str(folder.parent), "subdir": folder.name}}
    config = OmegaConf.create(escaped(spec.settings.model_dump()))
    config.hydra = OmegaConf.structured(HydraConf)
    with open_dict(config.hydra):
        config.hydra.merge_with(spec.hydra | escaped(places | {"launcher": spec.launcher.options}))
    return config


def score_of(spec: JobSpec) -> float | None:
    """What a sweeper is told about a job that has ended well."""
    return None if spec.is_dev_run else final_score(RunFolder(spec.folder), spec.settings.metric)


def run_cell(_: DictConfig) -> float | None:
    """The task of a sweep's cell, wherever its launcher calls it."""
    hydra: Any = HydraConfig.get()
    spec, place = pickle.loads(Path(hydra.runtime.spec).read_bytes())
    with logs.as_hydra_asks(hydra):
        log.info(f"[{place}] {spec.folder}")
        try:
            supervise(spec, waits=True)
        except InpaintlabError as error:
            log.error(f"{spec.folder.name}: {error}")
            if spec.launcher.kind == "slurm":
                from inpaintlab.launch.slurm import exit_with_an_error

                exit_with_an_error()
            raise CellFailed(str(error)) from None
        except Interrupted as stop:
            if spec.launcher.kind in ("slurm", "submitit_local"):
                from inpaintlab.launch.slurm import requeue_or_leave

                requeue_or_leave(stop.signal_number)
            raise
    return score_of(spec)


def run_here(spec: JobSpec, callbacks: Sequence[Any] | None = None) -> None:
    """Run a single job without a launcher, as Hydra's run mode does. If it is refused, it leaves no new folder."""

    def task(_: DictConfig) -> float | None:
        with logs.as_hydra_asks(HydraConfig.get()):
            supervise(spec, callbacks=callbacks)
        return score_of(spec)

    config, new_folders = job_config(spec), [path for path in (spec.folder, *spec.folder.parents) if not path.exists()]
    name, hooks = config.hydra.job.config_name, hydra_callbacks(config)
    try:
        with own_hydra_state():
            hooks.on_run_start(config=config, config_name=name)
            result = run_task(task, config, hooks)
            hooks.on_run_end(config=config, config_name=name, job_return=result)
    except OSError as error:
        raise InpaintlabError(f"Cannot write to {spec.folder}: {error.strerror}") from error
    if result.status is JobStatus.FAILED:
        with suppress(OSError):
            if new_folders and {path.name for path in spec.folder.iterdir()} <= {".lock", ".decision"}:
                for path in (*spec.folder.iterdir(), *new_folders):
                    path.rmdir() if path.is_dir() else path.unlink()
        raise cause_of(result)


def run_task(task: Callable[[DictConfig], Any], config: DictConfig, hooks: Callbacks) -> JobReturn:
    return run_job(task, config, "hydra.run.dir", None, HydraContext(None, hooks))  # type: ignore[arg-type]


def cause_of(result: JobReturn) -> Any:
    """The exception of a failed job. Hydra's own property prints a line and raises it."""
    return vars(result)["_return_value"]


def hydra_callbacks(config: DictConfig) -> Callbacks:
    try:
        return Callbacks(config)
    except Exception as error:
        raise InpaintlabError(f"Cannot build hydra.callbacks: {error}") from error
