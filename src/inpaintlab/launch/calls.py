"""The functions that `import inpaintlab` offers. They take the command line's overrides."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inpaintlab import logs
from inpaintlab.config.builders import build, mask_sampler
from inpaintlab.config.composer import Composer
from inpaintlab.config.overrides import read_overrides, require_single
from inpaintlab.config.resolve import Settings, resolve
from inpaintlab.config.schema import Train, validate
from inpaintlab.config.settings import generator_part
from inpaintlab.errors import STOP_SIGNALS, InpaintlabError, Interrupted
from inpaintlab.launch.jobs import Job
from inpaintlab.launch.plan import Planner
from inpaintlab.launch.ranks import Start
from inpaintlab.storage.records import read_record
from inpaintlab.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from lightning.pytorch import Callback
    from torch import nn

    from inpaintlab.masks import Sampler
    from inpaintlab.training.datamodule import InpaintingData
    from inpaintlab.training.module import InpaintingGAN


@dataclass(frozen=True)
class TrainedRun:
    """What `train` returns.

    Attributes:
        folder: The run folder, which `evaluate`, `load` and `init_from` take.
        results: The contents of its results.json, with the test's scores under "metrics". Empty after
            `trainer.fast_dev_run`, which writes nothing.
    """

    folder: Path
    results: dict[str, Any]


def train(*overrides: str, callbacks: Sequence[Callback] = (), config_dir: str | Path | None = None) -> TrainedRun:
    """Trains one run as `inpaintlab train` does. A stopped run resumes, and a finished one is only read.

    Args:
        *overrides: Hydra overrides, such as "model=ndmal", "steps=20" or "experiment=smoke". Sweeps and launchers
            are for the command line; in Python, call this in a loop.
        callbacks: Lightning callbacks, added after those of the `callbacks` group. With `devices` above 1, each
            rank works on a copy of them.
        config_dir: A folder with your own groups and options, as for `--config-dir`.

    Returns:
        The run's folder and its test results.

    Raises:
        InpaintlabError: The settings or the inputs are wrong. The message names the cause.
        KeyboardInterrupt: After Ctrl-C, once the run is saved. The same call continues it.
    """
    with _leaving_the_process_as_it_was():
        from lightning.pytorch import Callback

        if not isinstance(callbacks, Sequence) or not all(isinstance(each, Callback) for each in callbacks):
            raise InpaintlabError(f"callbacks takes a list of Lightning callbacks, not {callbacks!r}")
        job = _run("train", overrides, config_dir, callbacks)
    return TrainedRun(job.folder, {} if job.is_dev_run else read_record(RunFolder(job.folder).results))


def evaluate(*overrides: str, config_dir: str | Path | None = None) -> dict[str, Any]:
    """Scores a run, another model's outputs or a baseline, as `inpaintlab evaluate` does.

    Args:
        *overrides: Hydra overrides, such as "checkpoint=RUN", "images=DIR" and "output=OUT".
        config_dir: A folder with your own groups and options, as for `--config-dir`.

    Returns:
        The contents of the results.json that it writes, with the scores under "metrics". Empty if
        `write_inputs=true` is all that was asked for.

    Raises:
        InpaintlabError: The settings or the inputs are wrong. The message names the cause.
    """
    with _leaving_the_process_as_it_was():
        job = _run("evaluate", overrides, config_dir)
    has_scored = any(job.settings[source] for source in ("checkpoint", "predictions", "baseline"))
    return read_record(RunFolder(job.folder).results) if has_scored else {}


def build_module(*overrides: str, config_dir: str | Path | None = None) -> InpaintingGAN:
    """The LightningModule of a new run, for a Trainer of your own. Its `global_step` counts generator updates.

    Args:
        *overrides: Hydra overrides, as for `train`.
        config_dir: A folder with your own groups and options, as for `--config-dir`.
    """
    with _leaving_the_process_as_it_was():
        from inpaintlab.training import build as training

        return training.build_module(validate(Train, Planner("train", config_dir).one(overrides).settings))


def build_datamodule(*overrides: str, config_dir: str | Path | None = None) -> InpaintingData:
    """The LightningDataModule, with a training and a validation loader, for a Trainer of your own.

    Args:
        *overrides: Hydra overrides, as for `train`. Give the same as to `build_module`.
        config_dir: A folder with your own groups and options, as for `--config-dir`.
    """
    with _leaving_the_process_as_it_was():
        from inpaintlab.training import build as training

        return training.build_datamodule(validate(Train, Planner("train", config_dir).one(overrides).settings))


def build_generator(model: str, *overrides: str, config_dir: str | Path | None = None) -> nn.Module:
    """A freshly initialised generator, such as `build_generator("ndmal", "size=small")`.

    Args:
        model: An option of the `model` group.
        *overrides: Hydra overrides, as for `train`.
        config_dir: A folder with your own groups and options, as for `--config-dir`.
    """
    return build(generator_part(_settings("train", [f"model={model}", *overrides], config_dir)), "model")


def build_mask_sampler(mask: str, *overrides: str, config_dir: str | Path | None = None) -> Sampler:
    """A mask sampler, such as `build_mask_sampler("large", "mask.band=[0.2,0.4]")`.

    Args:
        mask: An option of the `mask` group.
        *overrides: Hydra overrides for keys under `mask`.
        config_dir: A folder with your own groups and options, as for `--config-dir`.
    """
    return mask_sampler(_settings("mask_only", [f"mask={mask}", *overrides], config_dir)["mask"])


def _settings(name: str, words: Sequence[str], config_dir: str | Path | None) -> Settings:
    composer, overrides = Composer(name, config_dir), read_overrides(words, multirun=False)
    require_single(overrides)
    return resolve(composer, composer.compose(overrides), overrides)


def _run(command: str, words: Sequence[str], config_dir: str | Path | None, callbacks: Sequence[Any] = ()) -> Job:
    from inpaintlab.launch.starting import run_single

    job = Planner(command, config_dir).one(words)
    if job.launcher != "BasicLauncher":
        launcher = job.hydra["runtime"]["choices"]["hydra/launcher"]
        raise InpaintlabError(f"inpaintlab.{command} runs here. For the {launcher} launcher, use the command line.")
    run_single(job, Start.FROM_PYTHON, callbacks)
    return job


@contextmanager
def _leaving_the_process_as_it_was() -> Iterator[None]:
    """Also as to what importing torch, OpenCV and the loggers does to the environment."""
    try:
        with ExitStack() as stack:
            stack.callback(_restore_environment, dict(os.environ))
            for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
                if (handler := signal.getsignal(number)) is not None:  # None was not set from Python.
                    stack.callback(signal.signal, number, handler)
            stack.enter_context(_keeping_random_state())
            stack.enter_context(logs.to_console())
            from inpaintlab.api.inputs import look_again

            look_again()  # The data may have changed since the last call.
            yield
    except Interrupted as stop:
        if stop.signal_number == signal.SIGINT:
            raise KeyboardInterrupt from None
        if callable(handler := signal.getsignal(stop.signal_number)):
            handler(stop.signal_number, sys._getframe())  # The caller's own, such as submitit's, now that all is saved.
        raise


def _keeping_random_state() -> AbstractContextManager[None]:
    import torch

    from inpaintlab.randomness import keeping_random_state

    return keeping_random_state(range(torch.cuda.device_count()) if torch.cuda.is_initialized() else [])


def _restore_environment(before: dict[str, str]) -> None:
    for name in set(os.environ) - set(before):
        del os.environ[name]
    os.environ.update({name: value for name, value in before.items() if os.environ.get(name) != value})
