"""The functions that `import inpaintlab` offers. They take the command line's overrides."""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inpaintlab import logs
from inpaintlab.builders import build, build_dataset, mask_sampler
from inpaintlab.config.composer import Composer
from inpaintlab.config.overrides import quote, read_overrides, require_single
from inpaintlab.config.resolve import Settings, resolve
from inpaintlab.config.schema import Evaluate, Learning, Train
from inpaintlab.errors import STOP_SIGNALS, InpaintlabError, Interrupted
from inpaintlab.launch.plan import Planner
from inpaintlab.launch.submit import run_single
from inpaintlab.runs.code import loaded_copies
from inpaintlab.runs.folder import RunFolder
from inpaintlab.spec import JobSpec
from inpaintlab.storage.records import read_record

if TYPE_CHECKING:
    from lightning.pytorch import Callback
    from PIL.Image import Image
    from torch import nn

    from inpaintlab.masks import Sampler
    from inpaintlab.training.datamodule import InpaintingData
    from inpaintlab.training.module import InpaintingGAN

log = logging.getLogger(__name__)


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
    """Train one run as `inpaintlab train` does. A stopped run resumes, and a finished one is only read.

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
        spec = _run("train", overrides, config_dir, callbacks)
    return TrainedRun(spec.folder, {} if spec.is_dev_run else _results(spec))


def evaluate(
    *overrides: str, inpainter: Callable[[Image, Image], Any] | None = None, config_dir: str | Path | None = None
) -> dict[str, Any]:
    """Score a run, another model's outputs or a baseline, as `inpaintlab evaluate` does.

    Args:
        *overrides: Hydra overrides, such as "checkpoint=RUN", "images=DIR" and "output=OUT".
        inpainter: A function to score in place of a checkpoint. It takes an RGB image whose hole is black and a mask
            that is white there, and returns the filled image. All three are PIL images.
        config_dir: A folder with your own groups and options, as for `--config-dir`.

    Returns:
        The contents of the results.json that it writes, with the scores under "metrics". Empty if
        `write_inputs=true` is all that was asked for.

    Raises:
        InpaintlabError: The settings or the inputs are wrong. The message names the cause.
    """
    with _leaving_the_process_as_it_was():
        if inpainter is not None:
            if not callable(inpainter) or any(word.lstrip("+").startswith("inpainter") for word in overrides):
                raise InpaintlabError("inpainter takes one function of an image and a mask, and no settings beside it")
            name = getattr(inpainter, "__name__", type(inpainter).__name__).strip("<>")
            overrides = *overrides, f"inpainter._target_={quote(name)}"
        spec = _run("evaluate", overrides, config_dir, [] if inpainter is None else [inpainter])
    return _results(spec) if isinstance(spec.settings, Evaluate) and spec.settings.source else {}


def build_module(*overrides: str, config_dir: str | Path | None = None) -> InpaintingGAN:
    """The LightningModule of a new run, for a Trainer of your own. Its `global_step` counts generator updates.

    Args:
        *overrides: Hydra overrides, as for `train`.
        config_dir: A folder with your own groups and options, as for `--config-dir`.
    """
    with _leaving_the_process_as_it_was():
        import torch

        from inpaintlab.training.init_from import start_from
        from inpaintlab.training.module import InpaintingGAN
        from inpaintlab.training.trial import try_networks

        settings = _training_settings(overrides, config_dir)
        try_networks(settings, torch.device("cpu"), may_need_gpu=True)
        module = InpaintingGAN.of(settings)
        if settings.init_from:
            log.info(start_from(module, settings).summary)
        return module


def build_datamodule(*overrides: str, config_dir: str | Path | None = None) -> InpaintingData:
    """The LightningDataModule, with a training and a validation loader, for a Trainer of your own.

    Args:
        *overrides: Hydra overrides, as for `train`. Give the same as to `build_module`.
        config_dir: A folder with your own groups and options, as for `--config-dir`.
    """
    with _leaving_the_process_as_it_was():
        from inpaintlab.training.datamodule import InpaintingData

        return InpaintingData(_training_settings(overrides, config_dir))


def build_generator(model: str, *overrides: str, config_dir: str | Path | None = None) -> nn.Module:
    """A freshly initialised generator, such as `build_generator("ndmal", "size=small")`.

    Args:
        model: An option of the `model` group.
        *overrides: Hydra overrides, as for `train`.
        config_dir: A folder with your own groups and options, as for `--config-dir`.
    """
    # Not validated, so that settings which only training needs may be left unfit.
    settings = Learning.model_construct(**_settings("train", [f"model={model}", *overrides], config_dir))
    return build(settings.generator, "model")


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
    return resolve(composer, composer.compose(overrides), overrides, lambda dataset: len(build_dataset(dataset).train))


def _training_settings(words: Sequence[str], config_dir: str | Path | None) -> Train:
    return Planner("train", config_dir).one(words).training


def _run(command: str, words: Sequence[str], config_dir: str | Path | None, callbacks: Sequence[Any] = ()) -> JobSpec:
    spec = Planner(command, config_dir, callbacks=callbacks, loaded=loaded_copies()).one(words)
    if spec.launcher.kind != "basic":
        raise InpaintlabError(f"inpaintlab.{command} runs here. For a cluster or a launcher, use the command line.")
    for name, source in spec.sources.items():
        if source.path.exists() and source.path.read_bytes() != source.content:
            log.warning(f"{source.path} has been edited since {name} was imported. Reload it to use the edit.")
    run_single(spec, callbacks)
    return spec


def _results(spec: JobSpec) -> dict[str, Any]:
    return read_record(RunFolder(spec.folder).results)


@contextmanager
def _leaving_the_process_as_it_was() -> Iterator[None]:
    """Restore the caller's signal handlers, random generators and environment, which even imports change."""
    try:
        with ExitStack() as stack:
            stack.callback(_restore_environment, dict(os.environ))
            for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
                if (handler := signal.getsignal(number)) is not None:  # None was not set from Python.
                    stack.callback(signal.signal, number, handler)
            stack.enter_context(_keeping_random_state())
            stack.enter_context(logs.to_console())
            from inpaintlab.runs.inputs import look_again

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
