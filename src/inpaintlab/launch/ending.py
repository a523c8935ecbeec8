"""Ending a process whose main thread may never come back."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import psutil

STOP_SECONDS = 50  # From SIGTERM to the end, saved or not.


def exit_now(code: int) -> NoReturn:
    """Python's own exit would wait for stuck loader workers, and NCCL's for ranks that will never answer."""
    kill_workers()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)


def kill_workers() -> None:
    """A loader's workers ignore SIGTERM."""
    for child in multiprocessing.active_children():
        if child.daemon:
            child.kill()


def kill_with_children(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def ask_to_stop(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)
        os.kill(pid, signal.SIGCONT)  # A stopped process could not save.


@contextmanager
def deadline_after_sigterm(end: Callable[[], None]) -> Iterator[None]:
    """Calls `end` unless the block is left in time. A handler would not do: it waits for the main thread."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    is_left = threading.Event()

    def listen() -> None:
        with open(reader, "rb", buffering=0) as numbers:  # noqa: PTH123
            while not is_left.is_set() and (heard := numbers.read(64)):
                if signal.SIGTERM in heard and not is_left.wait(STOP_SECONDS):
                    end()

    before = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))  # A child's signals are not ours.
    threading.Thread(target=listen, daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        is_left.set()
        os.close(writer)


def die_with(parent: int) -> None:
    def wait() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        exit_now(1)

    threading.Thread(target=wait, daemon=True).start()
