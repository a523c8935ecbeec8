"""Running a job as one process for each device: under torchrun, under srun, or started here."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from importlib import import_module
from multiprocessing.connection import wait
from typing import Any

from inpaintlab.commands.config import Settings
from inpaintlab.commands.jobs import Job
from inpaintlab.commands.placement import meeting_point, rank_environment, slurm_layout
from inpaintlab.commands.process import set_up_process
from inpaintlab.errors import STOP_SIGNALS, InpaintlabError, Interrupted

GRACE_SECONDS = 5  # For the other ranks to end by themselves once one has failed.


def _work(command: str, settings: Settings) -> None:
    set_up_process()  # A launcher's worker or a spawned rank did not pass through the command line.
    import_module(f"inpaintlab.commands.{command}_run").run(settings)


def execute(job: Job, isolated: bool) -> None:
    """`isolated` keeps even a single rank in a child process, so that its crash does not end a sweep."""
    nodes, tasks = slurm_layout()
    if tasks > 1 and "LOCAL_WORLD_SIZE" not in os.environ:
        os.environ |= meeting_point(nodes) | rank_environment(int(os.environ["SLURM_LOCALID"]), tasks, nodes)
    if "LOCAL_WORLD_SIZE" in os.environ:
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        _work(job.command, job.settings | {"devices": devices, "nodes": int(os.environ["WORLD_SIZE"]) // devices})
    elif job.settings["nodes"] not in (1, nodes):
        raise InpaintlabError(f"nodes={job.settings['nodes']} needs cluster=slurm, srun on as many nodes, or torchrun")
    elif isolated or job.settings["devices"] * nodes > 1:
        _supervise(job.command, job.settings | {"nodes": nodes})
    else:
        _work(job.command, job.settings)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    while os.getppid() == parent.pid:
        time.sleep(0.1)
    os._exit(1)


def _rank_main(command: str, settings: Settings, environment: dict[str, str], failures: Any) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    os.environ |= environment
    if settings["devices"] > 1:
        torch = import_module("torch")
        torch.set_num_threads(max(1, torch.get_num_threads() // settings["devices"]))
    try:
        _work(command, settings)
    except Exception as error:
        is_explained = isinstance(error, (InpaintlabError, OSError))
        failures.put((not is_explained, (str(error) if is_explained else traceback.format_exc())[-4000:]))
        sys.exit(1)


def prepare_children(module: str) -> str:
    """The start method. Forking after importing `module` saves each child seconds, but CUDA cannot be forked."""
    if sys.platform != "linux":
        return "spawn"
    multiprocessing.set_start_method("fork", force=True)  # For loader workers; joblib leaves its own in place.
    if import_module("torch").cuda.device_count():
        return "spawn"
    import_module(module)
    return "fork"


def _supervise(command: str, settings: Settings) -> None:
    devices, nodes = settings["devices"], settings["nodes"]
    ranks: list[Any] = []
    received: list[int] = []

    def forward(number: int, _: object) -> None:
        received.append(number)
        for rank in ranks:
            if rank.is_alive():
                os.kill(rank.pid, number)

    handlers = {number: signal.signal(number, forward) for number in STOP_SIGNALS}
    try:
        context: Any = multiprocessing.get_context(prepare_children(f"inpaintlab.commands.{command}_run"))
        failures = context.SimpleQueue()
        rendezvous = meeting_point(nodes) if devices * nodes > 1 else {}
        sys.stdout.flush()
        for local_rank in range(0 if received else devices):
            environment = rendezvous | rank_environment(local_rank, devices, nodes)
            rank = context.Process(target=_rank_main, args=(command, settings, environment, failures))
            rank.start()
            ranks.append(rank)
        _wait_for(ranks)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    codes = [rank.exitcode for rank in ranks]
    # A job that finished just in time needs no requeue, but a request to stop still ends the sweep.
    if ranks and not any(codes) and set(received) <= {signal.SIGUSR2}:
        return
    # Exit codes count too: a scheduler may have signalled the ranks alone.
    received += [code - 128 for code in codes if code - 128 in STOP_SIGNALS]
    if received:
        if signal.SIGUSR2 in received and callable(requeue := handlers[signal.SIGUSR2]):
            requeue(signal.SIGUSR2, None)  # submitit's handler, now that the run is saved
        raise Interrupted(received[0])
    messages = []
    while not failures.empty():
        messages.append(failures.get())
    killed = f"A training process ended with code {max(codes, key=abs)}; -9 usually means that memory ran out"
    raise InpaintlabError(min(messages, key=lambda message: message[0])[1] if messages else killed)


def _wait_for(ranks: list[Any]) -> None:
    deadline = float("inf")
    while (alive := [rank for rank in ranks if rank.is_alive()]) and time.monotonic() < deadline:
        wait([rank.sentinel for rank in alive], timeout=0.2)
        if any(rank.exitcode for rank in ranks):
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
    for rank in ranks:
        rank.kill()
        rank.join()
