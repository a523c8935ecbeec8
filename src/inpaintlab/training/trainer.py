"""The Trainer of a run: the user's options, callbacks and loggers, among those that make a resume exact."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from inpaintlab.config.builders import build
from inpaintlab.config.schema import Train
from inpaintlab.errors import InpaintlabError
from inpaintlab.training.callbacks.checkpointing import RunCheckpoint
from inpaintlab.training.callbacks.intervals import Intervals
from inpaintlab.training.callbacks.micro_batches import KeepMicroBatchSize
from inpaintlab.training.callbacks.progress import StepBar, Throughput
from inpaintlab.training.callbacks.recording import ForgetLastRow, Recorder
from inpaintlab.training.callbacks.stopping import StopOnSignal
from inpaintlab.training.checkpoint_io import AtomicCheckpointIO
from inpaintlab.training.compatibility import require_fit
from inpaintlab.training.loggers import LoggedRun, MetricsFile
from inpaintlab.training.strategy import PerNetworkDDP

ONE_EPOCH = 2**31 - 1  # steps. Lightning cannot resume exactly at an epoch's edge, so a run never reaches one.

BANNERS = ("pytorch.utilities.rank_zero", "pytorch.accelerators", "fabric.utilities")
# Lightning's advice that does not apply here.
UNHEEDED_WARNINGS = (
    "The '.*_dataloader' does not have many workers",  # A CPU run has none by default.
    r"Found \d+ module\(s\) in eval mode",  # The frozen VGG.
    "It is recommended to use `self.log.*sync_dist=True",  # The scores are the same on all ranks already.
    "GPU available but not used",
    "The `srun` command is available",
    "Checkpoint directory .* exists and is not empty",  # A resume.
    "Using ModelCheckpoint with manual optimization",  # The state after the update is the one that is wanted.
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # torch's, about Lightning's own code.
)


def user_callbacks(settings: Train, extra: Sequence[Callback]) -> list[Callback]:
    named = {key: build(part, f"callbacks.{key}") for key, part in settings.callbacks.items() if part is not None}
    named |= {f"{type(callback).__name__}-{index}": callback for index, callback in enumerate(extra)}
    for key, callback in named.items():
        if not isinstance(callback, Callback):
            raise InpaintlabError(
                f"The callback {key} is a {type(callback).__name__}, not a lightning.pytorch.Callback"
            )
        require_fit(callback)
        if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
            callback.dirpath = str(Path(str(settings.run_dir), "checkpoints", key))  # Its last.ckpt is not ours.
    return list(named.values())


def run_trainer(
    run: LoggedRun,
    device: torch.device,
    callbacks: Sequence[Callback],
    loggers: Sequence[Logger] | None,
    checkpoint_io: AtomicCheckpointIO,
) -> Trainer:
    """`loggers` is None on every rank but the first. Lightning moves checkpoint callbacks to the end, in order."""
    settings = run.settings
    stop, intervals = StopOnSignal(), Intervals(settings.log_every, settings.val_every)
    ordered, throughput = [stop, intervals, *callbacks], None
    if loggers is not None:
        file, throughput = MetricsFile(run), Throughput(run, intervals)
        ordered = [stop, intervals, ForgetLastRow(file), throughput, *callbacks, Recorder(file, intervals)]
    ordered.append(KeepMicroBatchSize())
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if not has_bar and settings.trainer.get("enable_progress_bar") is not False:
        ordered.append(StepBar(throughput))
    return _trainer(
        settings,
        device,
        [checkpoint_io],
        callbacks=[*ordered, RunCheckpoint(run.folder, settings, intervals, stop)],
        logger=DummyLogger() if loggers is None else [*loggers, file],
        default_root_dir=run.folder.path,
    )


def trial_trainer(settings: Train, device: torch.device, callbacks: Sequence[Callback]) -> Trainer:
    """For `fast_dev_run`, in which Lightning neither logs nor saves."""
    return _trainer(settings, device, [], callbacks=list(callbacks), logger=DummyLogger())


def _trainer(settings: Train, device: torch.device, plugins: list[Any], **arguments: Any) -> Trainer:
    chosen = {
        key: build(value, f"trainer.{key}") if isinstance(value, dict) and "_target_" in value else value
        for key, value in settings.trainer.items()
        if value is not None
    }
    has_summary = any(type(callback).__name__.endswith("ModelSummary") for callback in arguments["callbacks"])
    arguments |= {"num_sanity_val_steps": -1, "enable_model_summary": has_summary}  # The sanity check is step 0.
    is_distributed = settings.devices * settings.nodes > 1
    try:
        return Trainer(
            accelerator=device.type,
            devices=1,  # The strategy knows better: a rank may see no GPU but its own.
            num_nodes=settings.nodes,
            strategy=PerNetworkDDP(parallel_devices=[device] * settings.devices) if is_distributed else "auto",
            plugins=[*plugins, TorchElasticEnvironment() if is_distributed else LightningEnvironment()],
            max_steps=settings.steps,
            max_epochs=-1,
            val_check_interval=settings.val_every,
            check_val_every_n_epoch=None,
            enable_autolog_hparams=False,
            **arguments | chosen,
        )
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InpaintlabError(f"The Trainer refuses its options: {error}") from error


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Drops Lightning's banners and some named warnings, and turns its complaints about settings into our errors."""
    banners = [logging.getLogger(f"lightning.{name}") for name in BANNERS]
    levels = [logger.level for logger in banners]
    try:
        for logger in banners:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            for message in UNHEEDED_WARNINGS:
                warnings.filterwarnings("ignore", message)
            yield
    except MisconfigurationException as error:
        raise InpaintlabError(str(error)) from error
    except RuntimeError as error:
        if not str(error).startswith("Early stopping conditioned on metric"):
            raise
        raise InpaintlabError(str(error)) from error
    finally:
        for logger, level in zip(banners, levels):
            logger.setLevel(level)
