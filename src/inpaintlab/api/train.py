"""One rank of one training run, from its settings to its test results."""

import logging
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Callback

from inpaintlab import liveness, logs
from inpaintlab.api import inputs, readiness
from inpaintlab.api.resuming import Resumed, require_same_run
from inpaintlab.api.scoring import log_results
from inpaintlab.api.train_record import record_run, record_start
from inpaintlab.config import devices
from inpaintlab.config.builders import open_dataset
from inpaintlab.config.loggers import logger_parts
from inpaintlab.config.resolve import Settings
from inpaintlab.config.schema import Train, validate
from inpaintlab.data.recorded import RecordedSplit
from inpaintlab.data.torch_dataset import Items, has_masks
from inpaintlab.data.unreadable import UnreadableLog, default_limit
from inpaintlab.errors import STOP_SIGNALS, InpaintlabError, Interrupted
from inpaintlab.evaluation.cost import describe_generator
from inpaintlab.evaluation.evaluator import Evaluator, Score
from inpaintlab.evaluation.results import describe_results, write_results
from inpaintlab.features import weights_source
from inpaintlab.inference.weights import read_weights, save_weights
from inpaintlab.progress import waiting
from inpaintlab.storage.run_folder import RunFolder
from inpaintlab.storage.tables import read_table
from inpaintlab.training import trial
from inpaintlab.training.build import build_module
from inpaintlab.training.callbacks.data_watch import DataWatch
from inpaintlab.training.checkpoint_io import AtomicCheckpointIO
from inpaintlab.training.datamodule import InpaintingData
from inpaintlab.training.init_from import start_from
from inpaintlab.training.loggers import LoggedRun, build_logger, finish_loggers
from inpaintlab.training.module import InpaintingGAN
from inpaintlab.training.networks import architecture
from inpaintlab.training.trainer import ONE_EPOCH, quiet_lightning, run_trainer, trial_trainer, user_callbacks

log = logging.getLogger(__name__)


def run(plain: Settings, callbacks: Sequence[Callback] = ()) -> None:
    """`callbacks` come after those of the settings."""
    has_callers_group = dist.is_initialized()
    with logs.to_console(), quiet_lightning(), devices.fast_kernels(plain["deterministic"]):
        if plain["trainer"].get("fast_dev_run"):
            _try_out(validate(Train, plain), callbacks)
        else:
            _run_in_folder(plain, callbacks)
    if dist.is_initialized() and not has_callers_group:
        dist.destroy_process_group()


def _run_in_folder(plain: Settings, callbacks: Sequence[Callback]) -> None:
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
                log.info(f"{folder.path} is finished. Raise steps to go on.")
            return
        if devices.rank() == 0:
            stack.enter_context(_recording_the_end(folder, plain))
        stack.enter_context(logs.to_file(folder.log, devices.rank()))
        try:
            _train(validate(Train, resumed.run.settings if resumed else plain), folder, resumed, callbacks, stack)
        except torch.OutOfMemoryError as error:
            raise InpaintlabError("The GPU is out of memory. Try activation_checkpointing=true.") from error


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


def _train(
    settings: Train, folder: RunFolder, stored: Resumed | None, callbacks: Sequence[Callback], stack: ExitStack
) -> None:
    device = devices.own_device(settings)
    data = _open_data(settings, folder, stored)
    with waiting("building the networks", in_logs=False):
        module, checkpoint_io = InpaintingGAN(settings), AtomicCheckpointIO()
    start, loaded = start_from(module, settings) if settings.init_from and not stored else (None, None)
    step = _stored_step(folder, checkpoint_io, settings.steps) if stored else 0
    _require_ready(settings, data, step, has_begun=bool(stored))
    if not stored:
        with waiting("trying each part", in_logs=False):
            _try_parts(settings, data, device)
    callbacks = user_callbacks(settings, callbacks)

    run = LoggedRun(folder, settings, step)
    loggers: list[Any] | None = None
    if devices.rank() == 0:
        record_run(settings, data.split, folder, stored, start)
        record_start(settings, folder, step, device)
        log.info("\n".join(filter(None, [data.split.summary(), *_notes(module, data), loaded])))
        log.info(f"{'Resuming' if stored else 'Starting'} {folder.path} at step {step}, on {device.type}")
        callbacks = [*callbacks, DataWatch([data.split.listed_train, data.split.val])]
        loggers = []
        stack.callback(finish_loggers, loggers, None)
        stack.enter_context(_recording_the_end(folder, settings.model_dump()))  # Before any wait for a logger.
        for key, part in logger_parts(settings.logger).items():
            loggers.append(build_logger(key, part, run))

    trainer = run_trainer(run, device, callbacks, loggers, checkpoint_io)
    trainer.fit(module, datamodule=data, ckpt_path=folder.last_checkpoint if stored else None)
    with _stopping_at_once():  # All is saved.
        data.test.workers = devices.loader_workers(settings, device)
        scores = data.test.run(module.inference_generator.to(device).eval(), device, progress=True)
        if loggers is not None and scores:
            with waiting("writing the results", in_logs=False):
                results = _write_results(settings, folder, module, data.test, scores)
            _announce_the_end(settings, folder, data, results)
            finish_loggers(loggers, results)


def _try_out(settings: Train, callbacks: Sequence[Callback]) -> None:
    trainer = trial_trainer(settings, devices.own_device(settings), user_callbacks(settings, callbacks))
    trainer.fit(build_module(settings), datamodule=InpaintingData(settings, steps_per_epoch=ONE_EPOCH))
    if trainer.is_global_zero:
        log.info(f"fast_dev_run reached step {trainer.global_step} and validated. Nothing was saved.")


def _open_data(settings: Train, folder: RunFolder, stored: Resumed | None) -> InpaintingData:
    split = stored.split if stored else open_dataset(settings.model_dump())
    readiness.refuse(readiness.monitor_problems(settings, len(split.val)), has_begun=bool(stored))
    limit = default_limit(len(split.train)) if settings.max_unreadable is None else settings.max_unreadable
    return InpaintingData(settings, split, UnreadableLog(folder.path / "unreadable.txt", limit), ONE_EPOCH)


def _stored_step(folder: RunFolder, checkpoint_io: AtomicCheckpointIO, steps: int) -> int:
    try:
        step = checkpoint_io.read_ahead(folder.last_checkpoint)
    except InpaintlabError as error:
        raise InpaintlabError(f"{error} {folder.recovery_hint()}") from error
    if step > steps:
        raise InpaintlabError(f"{folder.path} is at step {step}, past steps={steps}")
    return step


def _require_ready(settings: Train, data: InpaintingData, step: int, has_begun: bool) -> None:
    trial.try_masks(settings)
    data.setup("fit")
    readiness.require_learning_from(step, settings)
    readiness.require_readable(data.test.cases, settings)
    readiness.refuse(readiness.polarity_problems(settings, data.test.cases), has_begun)


def _try_parts(settings: Train, data: InpaintingData, device: torch.device) -> None:
    with liveness.expecting_batches():  # A part that never returns would hang here first.
        trial.try_networks(settings, device)
    trial.try_metrics(data.test.scorers, settings, device)
    data.training_set.sample(0, 0)


def _notes(module: InpaintingGAN, data: InpaintingData) -> Iterator[str]:
    """What follows from the settings, but does not show in them at a glance."""
    if isinstance(data.split.train, Items):
        yield f"The training masks come from {'the dataset' if has_masks(data.split.train) else 'the `mask` group'}"
    if module.settings.freeze:
        frozen = [parameter for parameter in module.generator.parameters() if not parameter.requires_grad]
        yield f"{sum(map(torch.numel, frozen)):,} of the generator's parameters are frozen"
    for name in module.objective.features:
        yield f"The losses use {name}, with the weights of {weights_source(name, module.settings.pretrained)}"


@contextmanager
def _stopping_at_once() -> Iterator[None]:
    def interrupt(number: int, _: object) -> None:
        raise Interrupted(number)

    with ExitStack() as stack:
        for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield


def _write_results(
    settings: Train, folder: RunFolder, module: InpaintingGAN, test: Evaluator, scores: list[Score]
) -> dict[str, Any]:
    generator, step = module.inference_generator, module.global_step
    # The file may have been deleted since the last checkpoint, with no step left to save it again.
    save_weights(folder.weights, generator, architecture(settings), step)
    evaluated = {"kind": "run", "weights": read_weights(folder.weights).digest(), "step": step}
    evaluated |= describe_generator(generator, settings.image_size)
    trained_on = RecordedSplit(folder.path).training_images()
    results = describe_results(test, scores, settings.protocol.name, evaluated, trained_on)
    write_results(folder.path, results, scores)
    return results


def _announce_the_end(settings: Train, folder: RunFolder, data: InpaintingData, results: dict[str, Any]) -> None:
    assert data.unreadable is not None
    step, unreadable = results["evaluated"]["step"], len(data.unreadable.entries())
    short_of = settings.steps if step < settings.steps else None
    folder.update_status(state="finished", step=step, stopped_short_of=short_of, unreadable_images=unreadable)
    if short_of:
        log.info(f"A callback stopped the run at step {step} of {short_of}.")
    if settings.init_from:
        _log_change(folder)
    log_results(results, folder.path)
    if unreadable:
        log.info(f"{unreadable} unreadable training files were replaced: {data.unreadable.path}")
    log.info(f"Pictures: {folder.path / 'samples'}")


def _log_change(folder: RunFolder) -> None:
    """Fine-tuning can make a model worse."""
    rows = [row for row in read_table(folder.path / "metrics.csv") if row.get("val/psnr")]
    if rows and rows[0]["step"] == "0":
        columns = [column for column in rows[0] if column.startswith("val/") and rows[0][column] and rows[-1][column]]
        changes = [f"{column[4:]} {float(rows[-1][column]) - float(rows[0][column]):+.4g}" for column in columns]
        log.info("  ".join(["Change in validation from step 0:", *changes]))
