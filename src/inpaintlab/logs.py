"""Where the messages of `logging.getLogger(__name__)` go: the console, and a run's `train.log`."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from inpaintlab.errors import is_lost_rank

PACKAGE = logging.getLogger("inpaintlab")


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        is_problem = record.levelno >= logging.WARNING
        stream = sys.stderr if is_problem else sys.stdout
        prefix = f"{record.levelname.lower()}: " if is_problem else ""
        tqdm.write(prefix + record.getMessage(), stream)  # Above any progress bar.
        stream.flush()


class _File(logging.FileHandler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported by whatever cannot be saved."""

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def to_console() -> Iterator[None]:
    """News goes to stdout, and warnings and errors to stderr. May be nested."""
    if any(isinstance(handler, _Console) for handler in PACKAGE.handlers):
        yield
        return
    handler, level, propagate = _Console(), PACKAGE.level, PACKAGE.propagate
    PACKAGE.addHandler(handler)
    PACKAGE.setLevel(level or logging.INFO)
    PACKAGE.propagate = False
    try:
        yield
    finally:
        PACKAGE.removeHandler(handler)
        PACKAGE.setLevel(level)
        PACKAGE.propagate = propagate


@contextmanager
def to_file(path: Path, rank: int = 0) -> Iterator[None]:
    """Appends our messages, Lightning's, and the traceback of whatever ends the block. Later ranks add only trouble."""
    handler = _File(path, encoding="utf-8", errors="backslashreplace", delay=True)
    handler.setFormatter(logging.Formatter(f"%(asctime)s rank {rank} %(levelname)s %(message)s"))
    handler.setLevel(logging.WARNING if rank else logging.INFO)
    with ExitStack() as stack:
        stack.callback(handler.close)
        for logger in (PACKAGE, logging.getLogger("lightning.pytorch")):
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        try:
            yield
        except Exception as error:
            details = {"msg": str(error), "levelname": "ERROR", "exc_info": sys.exc_info()}
            if not is_lost_rank(error):  # The supervisor writes the cause, which many such tracebacks would bury.
                handler.handle(logging.makeLogRecord(details))
            raise


@contextmanager
def as_hydra_asks(hydra: Any) -> Iterator[None]:
    """Log to the console, unless the handlers of `hydra/job_logging=NAME` take its place."""
    if hydra.verbose:
        logging.basicConfig()
    with to_console(), ExitStack() as stack:
        if hydra.job_logging["root"] is not None:
            for handler in PACKAGE.handlers:
                stack.callback(handler.setLevel, handler.level)
                handler.setLevel(logging.CRITICAL)
            stack.callback(setattr, PACKAGE, "propagate", PACKAGE.propagate)
            PACKAGE.propagate = True
        yield


@contextmanager
def showing(name: str) -> Iterator[None]:
    """Send another logger's messages where ours go."""
    logger = logging.getLogger(name)
    logger.setLevel(logging.INFO)
    with ExitStack() as stack:
        for handler in PACKAGE.handlers:
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        yield
