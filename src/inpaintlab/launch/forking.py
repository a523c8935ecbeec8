"""Spreading pure Python work over the cores, in children that inherit all that it needs."""

import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from inpaintlab.distributed.process import usable_cpus

MOST_WORKERS, CHUNK = 8, 10

_inherited: list[Callable[[int], Any]] = []


def _inherit(work: Callable[[int], Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends them, without a traceback from each.
    _inherited.append(work)


def _call(number: int) -> Any:
    return _inherited[-1](number)


def results_of(work: Callable[[int], Any], count: int) -> Iterator[Any]:
    """Yield `work(0)`, `work(1)` and so on. The first runs here, so that what it caches serves all."""
    workers = min(MOST_WORKERS, len(usable_cpus()), count // (2 * CHUNK)) if sys.platform == "linux" else 1
    if workers < 2:
        yield from map(work, range(count))
        return
    yield work(0)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _inherit, (work,))
    try:
        yield from pool.map(_call, range(1, count), chunksize=CHUNK)
    finally:
        pool.shutdown(cancel_futures=True)
