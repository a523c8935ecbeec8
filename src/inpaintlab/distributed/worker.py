"""One rank of a job. `main` is the same on a CPU and a GPU, and under every launcher."""

import atexit
import gc
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import configure_log, setup_globals

from inpaintlab import logs
from inpaintlab.config.schema import Evaluate
from inpaintlab.distributed import watchdog
from inpaintlab.distributed.environment import rank
from inpaintlab.distributed.process import set_up_rank
from inpaintlab.errors import STOP_SIGNALS, InpaintlabError, Interrupted, Refused, is_lost_rank
from inpaintlab.runs.code import importing_from
from inpaintlab.runs.outcome import Outcome
from inpaintlab.spec import JobSpec

LONGEST_REASON = 20_000  # characters

Report = Callable[[Outcome], None]


def main(spec: JobSpec, report: Report, callbacks: Sequence[Any] = ()) -> None:
    """Do this rank's share of the job. `report` is told how that ended, before any logger is waited for.

    `callbacks` holds what was passed from Python: a run's callbacks, or an evaluation's inpainter.
    """

    @contextmanager
    def reporting() -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            report(outcome_of(error, spec.settings.world_size))
            raise

    with importing_from(spec.sources), reporting():
        if isinstance(spec.settings, Evaluate):
            from inpaintlab.evaluation.run import evaluate

            evaluate(spec.settings, *callbacks)
        else:
            from inpaintlab.training.run import Supervision, train

            train(spec, callbacks, Supervision(reporting, lambda: report(Outcome("finished"))))


def outcome_of(error: BaseException, world_size: int) -> Outcome:
    if isinstance(error, (Interrupted, KeyboardInterrupt)):
        return Outcome("interrupted")
    if is_lost_rank(error):  # NCCL's own words follow "Last error:", some lines further down.
        lines = str(error).strip().splitlines() or [""]
        detail = " ".join([lines[0].rpartition("] ")[2], *str(error).partition("Last error:")[2].split()])
        return Outcome("failed", f"Communication between the ranks failed in rank {rank()}: {detail}", True)
    is_explained = isinstance(error, (InpaintlabError, OSError)) and not os.environ.get("INPAINTLAB_DEBUG")
    reason = (str(error) if is_explained else "".join(traceback.format_exception(error)))[-LONGEST_REASON:]
    if isinstance(error, Refused):
        return Outcome("refused", reason)
    return Outcome("failed", f"Rank {rank()}: {reason}" if world_size > 1 else reason)


@dataclass(frozen=True)
class Surroundings:
    """What a rank takes over from its supervisor, since it is forked from the fork server and inherits none of it.

    Attributes:
        streams: Standard input, output and error.
        cpus: Those that the supervisor may use. The `local_ranks` of this node share them.
        hydra: The `HydraConfig` of the job.
        callbacks: Those that were passed from Python, pickled.
    """

    environment: dict[str, str]
    streams: list[Connection]
    cpus: set[int]
    local_ranks: int
    hydra: Any
    callbacks: bytes


def run_process(spec: JobSpec, surroundings: Surroundings, reports: Connection, stacks: Connection) -> NoReturn:
    """The body of a rank's process: take over the supervisor's surroundings, call `main`, and exit."""

    def report(outcome: Outcome | None) -> None:
        with suppress(OSError, EOFError):
            reports.send(outcome)
            reports.recv()  # It has been recorded.

    _take_over(spec, surroundings)
    watchdog.start(spec.settings.hang_minutes, stacks.fileno())
    report(None)  # From here on, signals are heard.
    try:
        with importing_from(spec.sources):
            callbacks = pickle.loads(surroundings.callbacks)
        with logs.as_hydra_asks(HydraConfig.get()):
            main(spec, report, callbacks)
    except Interrupted as stop:
        _exit(128 + stop.signal_number)
    except BaseException as error:
        report(outcome_of(error, spec.settings.world_size))
        _exit(1)
    del callbacks
    atexit._run_exitfuncs()  # As in an interpreter of its own: a callback may rely on these two to flush its files.
    gc.collect()
    _exit(0)


def _take_over(spec: JobSpec, surroundings: Surroundings) -> None:
    gc.freeze()
    gc.enable()
    atexit._clear()
    multiprocessing.set_start_method("fork", force=True)  # As in an interpreter of its own, for loader workers.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    exit_with_parent()
    os.environ.clear()
    os.environ.update(surroundings.environment)
    for descriptor, stream in enumerate(surroundings.streams):
        os.dup2(stream.fileno(), descriptor)
    sys.stdin = os.fdopen(0, closefd=False)  # multiprocessing has closed it, and a debugger needs it.
    set_up_rank(spec.settings.accelerator, surroundings.cpus, surroundings.local_ranks)
    setup_globals()
    HydraConfig.instance().cfg = surroundings.hydra
    configure_log(surroundings.hydra.hydra.job_logging, surroundings.hydra.hydra.verbose)


def exit_with_parent() -> None:
    """End this process as soon as the one that started it has gone."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        wait([parent.sentinel])
        _exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _exit(code: int) -> NoReturn:
    """Python's own exit would wait for loader workers, which ignore SIGTERM, and NCCL's for ranks that have gone."""
    for child in multiprocessing.active_children():
        if child.daemon:
            child.kill()
    with suppress(OSError, ValueError):
        logging.shutdown()
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)
