"""Progress for slow work: a bar in a terminal and, after two seconds, a line now and then in a log."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from tqdm import tqdm

PATIENCE, BETWEEN_LINES = 2, 30  # seconds


class Lines:
    """A file for tqdm that writes each state of a bar as a line, since a log cannot redraw one."""

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)


def bar(items: Iterable[Any] | None, what: str, total: int | None = None, **options: Any) -> tqdm:
    options = {"leave": False} | options
    if sys.stderr.isatty():  # It leaves no trace, so it need not wait: the first item may be slow.
        return tqdm(items, what, total, dynamic_ncols=True, **options)
    options.setdefault("delay", PATIENCE)
    options.setdefault("bar_format", "{desc}: {n_fmt}/{total_fmt}, {remaining} left{postfix}")
    return _LoggedBar(items, what, total, file=Lines(), miniters=0, **options)


class _LoggedBar(tqdm):
    _shown_at: float | None = None

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        now = self.format_dict["elapsed"]
        if msg is None and (self._shown_at is None or now - self._shown_at >= BETWEEN_LINES):
            self._shown_at = now
            super().display(pos=0)


@contextmanager
def waiting(what: str, in_logs: bool = True) -> Iterator[None]:
    """For work that cannot be counted. Do not fork inside the block: a thread shows its time."""
    if not (in_logs or sys.stderr.isatty()) or os.environ.get("RANK", "0") != "0":
        yield
        return
    is_done = threading.Event()
    with bar(None, what, bar_format="{desc}: {elapsed}") as clock:

        def tick() -> None:
            while not is_done.wait(0.25):
                clock.update()

        ticker = threading.Thread(target=tick, daemon=True)
        ticker.start()
        try:
            yield
        finally:
            is_done.set()
            ticker.join()


def importing() -> AbstractContextManager[None]:
    """For the imports that take seconds. Every command has them, so a log is spared the line."""
    return waiting("loading libraries", in_logs=False)
