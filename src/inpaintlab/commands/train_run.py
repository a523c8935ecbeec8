"""One rank of one training run, from its settings to its test results."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from inpaintlab.commands import assemble, devices
from inpaintlab.commands.builders import open_dataset
from inpaintlab.commands.config import Settings
from inpaintlab.commands.scoring import print_results
from inpaintlab.config.schema import Train, validate
from inpaintlab.data.splits import Split
from inpaintlab.data.unreadable import UnreadableLog, default_limit
from inpaintlab.errors import STOP_SIGNALS, InpaintlabError, Interrupted
from inpaintlab.evaluation.cost import describe_generator
from inpaintlab.evaluation.results import write_results
from inpaintlab.inference.weights import read_weights, save_weights
from inpaintlab.storage.atomic import write_json, write_text
from inpaintlab.storage.records import FORMAT_VERSION, read_record
from inpaintlab.storage.run_folder import RunFolder
from inpaintlab.training.checkpoints import Checkpoints
from inpaintlab.training.datamodule import RemainingBatches
from inpaintlab.training.journal import Journal
from inpaintlab.training.lifecycle import Cadence, Lifecycle, score_generator
from inpaintlab.training.provenance import provenance
from inpaintlab.training.tracking import WandbTracker
from inpaintlab.training.trainer import make_trainer


def run(plain: Settings) -> None:
    settings = validate(Train, plain)
    folder = RunFolder(Path(plain["run_dir"]))
    with ExitStack() as stack:
        if devices.rank() == 0:
            stack.enter_context(folder.locked())
        folder.require_resumable(plain)
        if devices.rank() == 0:
            stack.enter_context(_recording_the_end(folder, plain))
        try:
            _train(settings, folder, stack)
        except torch.OutOfMemoryError as error:
            raise InpaintlabError("The GPU is out of memory. Try activation_checkpointing=true.") from error
    if dist.is_initialized():
        dist.destroy_process_group()


@contextmanager
def _recording_the_end(folder: RunFolder, plain: Settings) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        state = "interrupted" if isinstance(error, (Interrupted, KeyboardInterrupt)) else "failed"
        with suppress(InpaintlabError):  # The disk may be the cause.
            if not folder.has_progress():
                folder.write_settings(plain)
            if folder.status()["state"] != "finished":  # A refused restart leaves a finished run finished.
                folder.update_status(state=state, error=str(error) if state == "failed" else None)
        raise


def _train(settings: Train, folder: RunFolder, stack: ExitStack) -> None:
    device = devices.own_device(settings)
    devices.use_fast_kernels(settings.deterministic)
    workers = devices.loader_workers(settings, device)
    split = open_dataset(settings.model_dump())
    _require_same_data(settings, split, folder)
    limit = default_limit(len(split.train)) if settings.max_unreadable is None else settings.max_unreadable
    unreadable = UnreadableLog(folder.path / "unreadable.txt", limit)
    samples = assemble.training_set(settings, split, unreadable)

    generator = assemble.generator(settings)
    if settings.init_from and not folder.has_progress():
        read_weights(settings.init_from).load_into(generator)
    module = assemble.module(settings, generator, device)
    validation, test = assemble.evaluators(settings, split, workers)
    checkpoints = Checkpoints(folder, assemble.architecture(settings), settings.keep_checkpoints)
    resumed = checkpoints.restore(module)
    if module.step > settings.steps:
        raise InpaintlabError(f"{folder.path} is at step {module.step}, past steps={settings.steps}")

    journal = None
    if devices.rank() == 0:
        _begin(settings, split, folder, device)
        print(
            f"{'Resuming' if resumed else 'Starting'} {folder.path} at step {module.step}, on {device.type}", flush=True
        )
        tracker = WandbTracker(folder, settings.model_dump()) if settings.logger["name"] == "wandb" else None
        journal = Journal(folder, module.step if resumed else None, settings.steps, settings.batch_size, tracker)
        stack.callback(journal.close)

    cadence = Cadence(
        settings.steps, settings.log_every, settings.val_every, settings.checkpoint_every, settings.checkpoint_minutes
    )
    lifecycle = Lifecycle(cadence, checkpoints, validation, settings.monitor, journal, resumed)
    with closing(RemainingBatches(samples, settings.batch_size, range(module.step, settings.steps), workers)) as data:
        make_trainer(device, settings.devices, settings.nodes, [lifecycle]).fit(module, datamodule=data)

    for number in STOP_SIGNALS:  # All is saved, so the test can stop at once.
        signal.signal(number, _interrupt)
    scores = score_generator(test, module.to(device), progress=True)
    if journal and scores:
        if not folder.weights.exists():  # Deleted since the last checkpoint, with no step left to save it again.
            save_weights(folder.weights, module.inference_generator, checkpoints.architecture)
        evaluated = {"kind": "run", "step": module.step} | describe_generator(
            module.inference_generator, settings.image_size
        )
        results = write_results(folder.path, test, scores, settings.protocol.name, settings.protocol.bands, evaluated)
        journal.close(results)
        folder.update_status(state="finished", step=module.step, unreadable_images=len(unreadable.entries()))
        print_results(results, folder.path)
        if unreadable.entries():
            print(f"{len(unreadable.entries())} unreadable training files were replaced: {unreadable.path}")
        print(f"Pictures: {folder.path / 'samples'}", flush=True)


def _interrupt(number: int, _: object) -> None:
    raise Interrupted(number)


def _require_same_data(settings: Train, split: Split, folder: RunFolder) -> None:
    if not folder.has_progress() or settings.allow_changed_data:
        return
    recorded, found = read_record(folder.path / "split.json"), split.record()
    for side in ("train", "val"):
        if recorded[side] != found[side]:
            raise InpaintlabError(
                f"{folder.path} was trained on other data: its {side} side had {recorded[side]['images']:,} images, "
                f"and dataset.root now gives {found[side]['images']:,} with other names or sizes. "
                "Use another run_dir, or allow_changed_data=true to go on with these."
            )


def _begin(settings: Train, split: Split, folder: RunFolder, device: torch.device) -> None:
    folder.write_settings(settings.model_dump())
    folder.update_status(state="running", error=None)
    folder.results.unlink(missing_ok=True)  # An extended run's old results are not those of its weights.
    write_json(folder.path / "split.json", {"format_version": FORMAT_VERSION, **split.record()})
    write_text(folder.path / "validation_images.txt", "\n".join(split.val.names()) + "\n")
    path = folder.path / "provenance.json"
    starts: list[Any] = read_record(path)["starts"] if path.exists() else []
    write_json(path, {"format_version": FORMAT_VERSION, "starts": [*starts, provenance(device)]})
