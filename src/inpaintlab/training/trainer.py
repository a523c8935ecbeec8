"""The Trainer of a run: the user's options, callbacks and loggers, among those that make a resume exact."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, ModelSummary, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from inpaintlab.builders import build
from inpaintlab.config.schema import Train
from inpaintlab.distributed.environment import rank
from inpaintlab.distributed.group import HostGroup
from inpaintlab.errors import InpaintlabError
from inpaintlab.training.callbacks.checkpointing import RunCheckpoint
from inpaintlab.training.callbacks.intervals import Intervals
from inpaintlab.training.callbacks.progress import StepBar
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
    """Build the callbacks of the settings, and refuse any of them or of `extra` that cannot work in a GAN."""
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
    ranks: HostGroup,
    callbacks: Sequence[Callback],
    loggers: Sequence[Logger],
    checkpoint_io: AtomicCheckpointIO,
    has_trained: bool,
) -> Trainer:
    """The Trainer of a run. Lightning moves checkpoint callbacks to the end, in order, so ours stays the last."""
    settings, file = run.settings, MetricsFile(run) if rank() == 0 else None
    ordered = [Intervals(settings.log_every, settings.val_every), *callbacks]
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if not has_bar and settings.shows_progress:
        ordered.append(StepBar(settings.batch_size))
    return _trainer(
        settings,
        device,
        [checkpoint_io],
        callbacks=[*ordered, RunCheckpoint(run, ranks, file, has_trained)],
        logger=[*loggers, file] if file else DummyLogger(),
        default_root_dir=run.folder.path,
    )


def trial_trainer(settings: Train, device: torch.device, callbacks: Sequence[Callback]) -> Trainer:
    """The Trainer of a `fast_dev_run`, in which Lightning neither logs nor saves."""
    return _trainer(settings, device, [], callbacks=list(callbacks), logger=DummyLogger())


def _trainer(settings: Train, device: torch.device, plugins: list[Any], **arguments: Any) -> Trainer:
    chosen = {
        key: build(value, f"trainer.{key}") if isinstance(value, dict) and "_target_" in value else value
        for key, value in settings.trainer.items()
        if value is not None
    }
    has_summary = any(isinstance(callback, ModelSummary) for callback in arguments["callbacks"])
    arguments |= {"num_sanity_val_steps": -1, "enable_model_summary": has_summary}  # The sanity check is step 0.
    is_distributed = settings.world_size > 1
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
    """Drop Lightning's banners and some named warnings."""
    banners = [logging.getLogger(f"lightning.{name}") for name in BANNERS]
    levels = [logger.level for logger in banners]
    try:
        for logger in banners:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            for message in UNHEEDED_WARNINGS:
                warnings.filterwarnings("ignore", message)
            yield
    finally:
        for logger, level in zip(banners, levels):
            logger.setLevel(level)
