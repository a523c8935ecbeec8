"""Loading in worker processes."""

import os
import pickle
import signal
import sys
from collections.abc import Generator, Iterable
from itertools import count
from multiprocessing.reduction import DupFd
from typing import Any
from weakref import WeakSet

import cv2
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from inpaintlab.contracts import BATCHES, Batch
from inpaintlab.distributed import watchdog
from inpaintlab.errors import STOP_SIGNALS, InpaintlabError


class _ErrorsAsValues(Dataset):
    """A DataLoader would paste the worker's traceback into the message."""

    def __init__(self, source: Any) -> None:
        self.source = source

    def __getitem__(self, request: Any) -> Any:
        try:
            return self.source[request]
        except InpaintlabError as error:
            return error


def _start_worker(_: int) -> None:
    # Schedulers signal the whole process group, and the trainer needs its workers until it has saved.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    cv2.setNumThreads(0)


class _Packed:
    """Carries a batch from a worker in an anonymous file in memory, and unpickles as that batch.

    torch would put the tensors in /dev/shm, and wait for ever if that is full, as Docker's 64 MB soon are.
    """

    def __init__(self, batch: tuple) -> None:
        content = pickle.dumps(batch)
        try:
            with os.fdopen(os.memfd_create("batch"), "wb") as file:
                file.write(content)
                file.flush()
                self.reduced: tuple[Any, ...] = _unpack, (DupFd(file.fileno()),)
        except (OSError, AttributeError):  # The queue's pipe is slower, and works everywhere.
            self.reduced = pickle.loads, (content,)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reduced


def _unpack(descriptor: Any) -> Batch:
    with os.fdopen(descriptor.detach(), "rb") as file:
        file.seek(0)
        return pickle.load(file)


def _pack(item: Any) -> Any:
    return _Packed(item) if isinstance(item, BATCHES) and get_worker_info() else item


class Loader(DataLoader):
    """Yields `source[request]` for each request, in order."""

    def __init__(self, source: Any, requests: Iterable[Any], workers: int, pin_memory: bool = False) -> None:
        super().__init__(
            _ErrorsAsValues(source),
            batch_size=None,
            sampler=requests,
            num_workers=workers,
            collate_fn=_pack,
            pin_memory=pin_memory,
            worker_init_fn=_start_worker,
            # A spawned rank would spawn its workers too, and each would import torch anew.
            multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
            generator=torch.Generator(),
        )
        self._streams: WeakSet[Generator[Any]] = WeakSet()

    def __iter__(self) -> Generator[Any]:  # type: ignore[override]
        stream = self._stream()
        self._streams.add(stream)
        return stream

    def close(self) -> None:
        """Ends the workers of any pass that was left unfinished."""
        for stream in list(self._streams):
            stream.close()

    def _stream(self) -> Generator[Any]:
        watchdog.disarm()
        try:
            items = super().__iter__()
        except OSError as error:
            raise InpaintlabError(
                f"The loader's workers cannot start: {error}. Their locks need a few kilobytes in /dev/shm. "
                "Make room there (in Docker, with --shm-size), or set workers=0."
            ) from error
        try:
            for number in count():
                if number < self.num_workers:  # A worker may first have to build a Dataset of its own.
                    watchdog.disarm()
                else:
                    watchdog.arm()
                if (item := next(items, None)) is None:
                    return
                if isinstance(item, InpaintlabError):
                    raise item
                watchdog.arm()
                yield item
        finally:
            watchdog.disarm()
            if self.num_workers:  # There is no public way, and the SIGTERM that they would get at exit is ignored.
                items._shutdown_workers()  # type: ignore[attr-defined]


def load(source: Any, requests: Iterable[Any], workers: int) -> Generator[Any]:
    return iter(Loader(source, requests, workers))  # type: ignore[return-value]
