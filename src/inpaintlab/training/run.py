"""One rank of a training run, in order: meet the other ranks, check, record, train, test."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger

from inpaintlab import logs
from inpaintlab.config.loggers import logger_components
from inpaintlab.config.schema import Train
from inpaintlab.contracts import Frozen
from inpaintlab.data.splits import Split
from inpaintlab.data.torch_dataset import Items, has_masks
from inpaintlab.distributed import devices, watchdog
from inpaintlab.distributed.environment import rank
from inpaintlab.distributed.group import HostGroup, rendezvous
from inpaintlab.errors import STOP_SIGNALS, InpaintlabError, Interrupted, Refused
from inpaintlab.evaluation.cost import describe_generator
from inpaintlab.evaluation.evaluator import Score
from inpaintlab.evaluation.results import describe_results, log_results, write_results
from inpaintlab.features import weights_source
from inpaintlab.features.pretrained import weights_id
from inpaintlab.inference.weights import read_weights, save_weights
from inpaintlab.progress import waiting
from inpaintlab.runs import inputs
from inpaintlab.runs.folder import RunFolder
from inpaintlab.runs.identity import RunIdentity
from inpaintlab.runs.restart import set_aside
from inpaintlab.runs.resume import Resumed, refusal, require_same_run
from inpaintlab.runs.start import record_start
from inpaintlab.spec import JobSpec
from inpaintlab.storage.records import digest
from inpaintlab.storage.tables import read_table
from inpaintlab.training.checkpoint_io import AtomicCheckpointIO
from inpaintlab.training.datamodule import InpaintingData
from inpaintlab.training.failures import explaining_failures
from inpaintlab.training.loggers import LoggedRun, build_logger, finish_loggers
from inpaintlab.training.module import InpaintingGAN
from inpaintlab.training.networks import architecture
from inpaintlab.training.preflight import RESTORES, Preflight
from inpaintlab.training.trainer import quiet_lightning, run_trainer, trial_trainer, user_callbacks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Supervision:
    """How a rank tells its supervisor about its end. It does so before it waits for any logger.

    Attributes:
        reporting: Reports the exception that ends its block.
    """

    reporting: Callable[[], AbstractContextManager[None]]
    report_finished: Callable[[], None]


def train(spec: JobSpec, callbacks: Sequence[Callback], supervision: Supervision) -> None:
    """Train this rank's share of a run, or go on with it, and test it. `callbacks` come after those of the settings."""
    settings = spec.training
    with logs.to_console(), quiet_lightning(), devices.fast_kernels(settings.deterministic):
        device = devices.own_device(settings)
        with rendezvous(settings, device) as ranks, explaining_failures():
            if spec.identity is None:
                _try_out(settings, device, callbacks)
            else:
                _train(spec, spec.identity, device, ranks, callbacks, supervision)


def _train(
    spec: JobSpec,
    job: RunIdentity,
    device: torch.device,
    ranks: HostGroup,
    passed: Sequence[Callback],
    supervision: Supervision,
) -> None:
    settings, folder, checkpoint_io = job.settings, RunFolder(spec.folder), AtomicCheckpointIO()
    restarts = settings.restart and folder.status().restart_due
    split = _open_dataset(settings, expects_change=restarts or settings.allow_changed_data)
    resumed = require_same_run(folder, job) if folder.has_progress() and not restarts else None
    step = _stored_step(folder, checkpoint_io, settings.steps) if resumed else None

    preflight = Preflight(settings, device, resumed.split if resumed else split, step)
    with waiting("building and trying the networks", in_logs=False):
        for check in preflight.checks():
            check.run()
    module, data, callbacks = preflight.module, preflight.data, user_callbacks(settings, passed)
    pretrained = _pretrained(module, settings)
    if resumed:
        _require_same_networks(folder, resumed, module, pretrained, device)
    has_trained = resumed is not None and resumed.has_trained and step == folder.status().step

    ranks.barrier()  # Every rank has read the folder, and has passed its checks.
    if rank() == 0:
        if restarts:
            set_aside(folder)
        start = preflight.start.model if preflight.start else None
        record_start(spec, data.split, resumed, start, pretrained, step or 0, device)
    ranks.barrier()

    with ExitStack() as stack:
        stack.enter_context(logs.to_file(folder.log, rank()))
        data.list_unreadable_in(folder.path / "unreadable.txt")
        run = LoggedRun(folder, settings, step or 0)
        loggers: list[Logger] = []
        stack.callback(finish_loggers, loggers, None)
        stack.enter_context(supervision.reporting())
        stack.enter_context(explaining_failures())
        if rank() == 0:
            loaded = [preflight.start.summary] if preflight.start else []
            log.info("\n".join([data.split.summary(), *_notes(module, data), *loaded]))
            log.info(f"{'Resuming' if resumed else 'Starting'} {folder.path} at step {run.step}, on {device.type}")
            for key, component in logger_components(settings.logger).items():
                loggers.append(build_logger(key, component, run))

        torch._dynamo.on_compile_start(watchdog.disarm)  # A later step may compile too, as the first with R1 does.
        trainer = run_trainer(run, device, ranks, callbacks, loggers, checkpoint_io, has_trained)
        trainer.fit(module, datamodule=data, ckpt_path=folder.last_checkpoint if resumed else None)

        stack.enter_context(_stopping_at_once())  # All is saved.
        data.test.workers = devices.loader_workers(settings, device)
        if scores := data.test.run(module.inference_generator.to(device).eval(), device, progress=True):
            with waiting("writing the results", in_logs=False):
                results = _write_results(folder, module, data, scores)
            supervision.report_finished()
            _log_the_end(folder, settings, results)
            finish_loggers(loggers, results)


def _try_out(settings: Train, device: torch.device, passed: Sequence[Callback]) -> None:
    preflight = Preflight(settings, device)
    for check in preflight.checks():
        check.run()
    trainer = trial_trainer(settings, device, user_callbacks(settings, passed))
    trainer.fit(preflight.module, datamodule=preflight.data)
    if trainer.is_global_zero:
        log.info(f"fast_dev_run reached step {trainer.global_step} and validated. Nothing was saved.")


def _open_dataset(settings: Train, expects_change: bool) -> Split:
    """A mistyped path says nothing about a run, so it leaves no failed one behind."""
    try:
        split = inputs.open_dataset(settings)
        inputs.mask_folders(settings)
        if expects_change:
            inputs.look_at_every_file(split)
    except InpaintlabError as error:
        raise Refused(str(error)) from error
    return split


def _stored_step(folder: RunFolder, checkpoint_io: AtomicCheckpointIO, steps: int) -> int:
    try:
        step = checkpoint_io.read_ahead(folder.last_checkpoint)
    except InpaintlabError as error:
        raise InpaintlabError(f"{error} {folder.recovery_hint()}") from error
    if step > steps:
        raise Refused(f"{folder.path} is at step {step}, past steps={steps}")
    return step


def _pretrained(module: InpaintingGAN, settings: Train) -> dict[str, str]:
    frozen = [weights_id(each.network) for each in module.modules() if isinstance(each, Frozen)]
    return {"files": inputs.pretrained_files(settings), "networks": digest(frozen)}


def _require_same_networks(
    folder: RunFolder, resumed: Resumed, module: InpaintingGAN, pretrained: dict[str, str], device: torch.device
) -> None:
    """Refuse what only the built networks show: other pretrained weights, or a generator that computes otherwise."""
    settings = resumed.run.settings
    if settings.allow_changed_code and not resumed.has_trained:
        return
    if all(resumed.run.pretrained.get(key, value) != value for key, value in pretrained.items()):
        lines = ["`pretrained` names other weights than its losses or its discriminator had"]
        raise refusal(folder, "a run with other pretrained networks", lines, "; allow_changed_code=true goes on")
    try:
        read_weights(folder.last_checkpoint).load_into(module.inference_generator.to(device))
    except InpaintlabError as error:
        raise Refused(str(error)) from error


def _notes(module: InpaintingGAN, data: InpaintingData) -> Iterator[str]:
    """Say what follows from the settings, but does not show in them at a glance."""
    if isinstance(data.split.train, Items):
        yield f"The training masks come from {'the dataset' if has_masks(data.split.train) else 'the `mask` group'}"
    if data.training_set.paired and not data.training_set.avoided:
        yield RESTORES
    if data.training_set.avoided:
        yield "The training holes stay off the objects of mask.avoid. Those of validation may cover them."
    if module.settings.prefill and data.settings.init_from:
        yield "The scores include the pre-fill, so step 0 does not score the loaded network alone."
    if module.settings.freeze:
        frozen = [parameter for parameter in module.generator.parameters() if not parameter.requires_grad]
        yield f"{sum(map(torch.numel, frozen)):,} of the generator's parameters are frozen"
    for name in module.objective.features:
        yield f"The losses use {name}, with the weights of {weights_source(name, module.settings.pretrained)}"


@contextmanager
def _stopping_at_once() -> Iterator[None]:
    def interrupt(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # A signal to the whole job arrives again from the supervisor.
        raise Interrupted(number)

    with ExitStack() as stack:
        for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield


def _write_results(
    folder: RunFolder, module: InpaintingGAN, data: InpaintingData, scores: list[Score]
) -> dict[str, Any]:
    settings, generator, step = data.settings, module.inference_generator, module.global_step
    # The file may have been deleted since the last checkpoint, with no step left to save it again.
    save_weights(folder.weights, generator, architecture(settings), step)
    evaluated = {"kind": "run", "weights": read_weights(folder.weights).digest(), "step": step}
    evaluated |= describe_generator(generator, settings.image_size)
    results = describe_results(data.test, scores, settings.protocol.name, evaluated, inputs.training_images(folder))
    write_results(folder.path, results, scores)
    unreadable = len(data.unreadable.entries()) if data.unreadable else 0
    short_of = settings.steps if step < settings.steps else None
    folder.update_status(step=step, stopped_short_of=short_of, unreadable_images=unreadable)
    return results


def _log_the_end(folder: RunFolder, settings: Train, results: dict[str, Any]) -> None:
    status, rows = folder.status(), [row for row in read_table(folder.path / "metrics.csv") if row.get("val/psnr")]
    if status.stopped_short_of:
        log.info(f"A callback or a limit stopped the run at step {status.step} of {settings.steps}. Lift it to go on.")
    if settings.init_from and rows and rows[0]["step"] == "0":  # Fine-tuning can make a model worse.
        columns = [column for column in rows[0] if column.startswith("val/") and rows[0][column] and rows[-1][column]]
        changes = [f"{column[4:]} {float(rows[-1][column]) - float(rows[0][column]):+.4g}" for column in columns]
        log.info("  ".join(["Change in validation from step 0:", *changes]))
    if status.best_step == 0 and status.step:
        what = "weights that it started from" if settings.init_from else "untrained network"
        log.warning(f"No validation beat step 0 on {settings.monitor}, so best.ckpt holds the {what}.")
    log_results(results, folder.path)
    if status.unreadable_images:
        log.info(
            f"{status.unreadable_images} unreadable training files were replaced: {folder.path / 'unreadable.txt'}"
        )
    log.info(f"Pictures: {folder.path / 'samples'}")
