"""One rank of one training run, from its settings to its test results."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import torch
import torch.distributed as dist

from inpaintlab.commands import assemble, devices, inputs, readiness
from inpaintlab.commands.builders import open_dataset
from inpaintlab.commands.config import Settings
from inpaintlab.commands.resuming import Resumed, require_same_run
from inpaintlab.commands.scoring import print_results
from inpaintlab.commands.train_record import record_run, record_start
from inpaintlab.config.schema import Train, validate
from inpaintlab.data.recorded import RecordedSplit
from inpaintlab.data.unreadable import UnreadableLog, default_limit
from inpaintlab.errors import STOP_SIGNALS, InpaintlabError, Interrupted
from inpaintlab.evaluation.cost import describe_generator
from inpaintlab.evaluation.results import describe_results, write_results
from inpaintlab.inference.weights import read_weights, save_weights
from inpaintlab.storage.run_folder import RunFolder
from inpaintlab.storage.tables import read_table
from inpaintlab.training.checkpoints import Checkpoints
from inpaintlab.training.data_watch import DataWatch
from inpaintlab.training.datamodule import RemainingBatches
from inpaintlab.training.journal import Journal
from inpaintlab.training.lifecycle import Cadence, Lifecycle, score_generator
from inpaintlab.training.tracking import WandbTracker
from inpaintlab.training.trainer import make_trainer


def run(plain: Settings) -> None:
    folder = RunFolder(Path(plain["run_dir"]))
    with ExitStack() as stack:
        if devices.rank() == 0:
            stack.enter_context(folder.locked())
        folder.require_own()
        if plain["allow_changed_data"] or (plain["restart"] and not folder.has_progress()):
            inputs.look_at_every_file(open_dataset(plain))  # A change is expected, so it must not end the run later.
        resumed = require_same_run(folder, plain) if folder.has_progress() else None
        if resumed and resumed.is_unchanged and folder.has_finished(plain["steps"]):
            if devices.rank() == 0:
                resumed.run.write(folder)  # Its code was edited and does the same, which need not be tried again.
                print(f"{folder.path} is finished. Raise steps to go on.", flush=True)
            return
        if devices.rank() == 0:
            stack.enter_context(_recording_the_end(folder, plain))
        try:
            _train(validate(Train, resumed.run.settings if resumed else plain), folder, resumed, stack)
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


def _train(settings: Train, folder: RunFolder, stored: Resumed | None, stack: ExitStack) -> None:
    device = devices.own_device(settings)
    devices.use_fast_kernels(settings.deterministic)
    workers = devices.loader_workers(settings, device)
    split = stored.split if stored else open_dataset(settings.model_dump())
    readiness.refuse(readiness.monitor_problems(settings, len(split.val)), has_begun=bool(stored))
    limit = default_limit(len(split.train)) if settings.max_unreadable is None else settings.max_unreadable
    unreadable = UnreadableLog(folder.path / "unreadable.txt", limit)
    samples = assemble.training_set(settings, split, unreadable)

    generator = assemble.generator(settings)
    start = read_weights(settings.init_from) if settings.init_from and not stored else None
    if start:
        start.load_into(generator)
    module = assemble.module(settings, generator, device)
    validation, test = assemble.evaluators(settings, split, workers)
    checkpoints = Checkpoints(folder, assemble.architecture(settings), settings.keep_checkpoints)
    resumed = checkpoints.restore(module)
    if module.step > settings.steps:
        raise InpaintlabError(f"{folder.path} is at step {module.step}, past steps={settings.steps}")
    readiness.require_learning_from(module.step, settings)
    readiness.require_readable(test.cases, settings)
    readiness.refuse(readiness.polarity_problems(settings, test.cases), has_begun=bool(stored))

    journal, watch = None, []
    if devices.rank() == 0:
        record_run(settings, split, folder, stored, start)
        record_start(settings, folder, module.step, device)
        watch = [DataWatch([split.listed_train, split.val], settings.steps)]
        print(split.summary())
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
        make_trainer(device, settings.devices, settings.nodes, [*watch, lifecycle]).fit(module, datamodule=data)

    for number in STOP_SIGNALS:  # All is saved, so the test can stop at once.
        signal.signal(number, _interrupt)
    scores = score_generator(test, module.to(device), progress=True)
    if journal and scores:
        # The file may have been deleted since the last checkpoint, with no step left to save it again.
        save_weights(folder.weights, module.inference_generator, checkpoints.architecture, module.step)
        evaluated = {"kind": "run", "weights": read_weights(folder.weights).digest(), "step": module.step}
        evaluated |= describe_generator(module.inference_generator, settings.image_size)
        trained_on = RecordedSplit(folder.path).training_images()
        results = describe_results(test, scores, settings.protocol.name, settings.protocol.bands, evaluated, trained_on)
        write_results(folder.path, results, scores)
        journal.close(results)
        folder.update_status(state="finished", step=module.step, unreadable_images=len(unreadable.entries()))
        if settings.init_from:
            _print_change(folder)
        print_results(results, folder.path)
        if unreadable.entries():
            print(f"{len(unreadable.entries())} unreadable training files were replaced: {unreadable.path}")
        print(f"Pictures: {folder.path / 'samples'}", flush=True)


def _interrupt(number: int, _: object) -> None:
    raise Interrupted(number)


def _print_change(folder: RunFolder) -> None:
    """Fine-tuning can make a model worse."""
    rows = [row for row in read_table(folder.path / "metrics.csv") if row.get("val/psnr")]
    if rows and rows[0]["step"] == "0":
        columns = [column for column in rows[0] if column.startswith("val/") and rows[0][column] and rows[-1][column]]
        changes = [f"{column[4:]} {float(rows[-1][column]) - float(rows[0][column]):+.4g}" for column in columns]
        print("  ".join(["Change in validation from step 0:", *changes]))
