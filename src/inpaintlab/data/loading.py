"""Loading in worker processes."""

import signal
import sys
from collections.abc import Generator, Iterable
from typing import Any
from weakref import WeakSet

import cv2
import torch
from torch.utils.data import DataLoader, Dataset

from inpaintlab import liveness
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


def _unchanged(item: Any) -> Any:
    return item


class Loader(DataLoader):
    """Yields `source[request]` for each request, in order."""

    def __init__(self, source: Any, requests: Iterable[Any], workers: int, pin_memory: bool = False) -> None:
        super().__init__(
            _ErrorsAsValues(source),
            batch_size=None,
            sampler=requests,
            num_workers=workers,
            collate_fn=_unchanged,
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
        items = super().__iter__()
        try:
            with liveness.expecting_batches():
                for item in items:
                    if isinstance(item, InpaintlabError):
                        raise item
                    yield item
                    liveness.note_batch()
        finally:
            if self.num_workers:  # There is no public way, and the SIGTERM that they would get at exit is ignored.
                items._shutdown_workers()  # type: ignore[attr-defined]


def load(source: Any, requests: Iterable[Any], workers: int) -> Generator[Any]:
    return iter(Loader(source, requests, workers))  # type: ignore[return-value]
