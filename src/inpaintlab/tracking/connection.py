"""A W&B run whose failures never raise, and whose calls never block for long.

The client does its work in a child process, its service. Any call can hang if the server or that service does, so
each runs in a thread with a timeout.
"""

import logging
import math
import os
import shlex
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from inpaintlab.tracking.options import NOT_ONLINE

CALL_SECONDS = 15  # For a call with no timeout of its own, and on top of such a timeout.
CLEANUP_SECONDS = 2
SYNCED = ".wandb.synced"  # `wandb sync` skips a transaction log beside which this file lies.

log = logging.getLogger(__name__)


def new_id() -> str:
    return uuid.uuid4().hex[:12]


def sync_advice(folders: Iterable[Path]) -> str:
    return f"To upload, run: {shlex.join(['wandb', 'sync', '--include-online', *map(str, folders)])}"


def has_unsent(folder: Path) -> bool:
    return any(not path.with_suffix(SYNCED).exists() for path in folder.glob("*run-*/*.wandb"))


class Connection:
    """One W&B run, online if the server answers and otherwise offline. Failures become warnings.

    Call `open`, `send` and `close`, and always `leave` at the end. `arguments` are those of `wandb.init`. If the
    caller already has an active run, that one is used and left open.

    Attributes:
        run: the client's run, or None once it is closed or lost.
        was_lost: whether the client's service has died or stalled.
        deadline: the `time.monotonic()` after which no call is waited for.
    """

    def __init__(self, arguments: dict[str, Any]) -> None:
        import wandb

        self.wandb, self.arguments, self.run = wandb, arguments, wandb.run
        self.folder = Path(arguments["dir"], "wandb")
        self.is_borrowed = self.run is not None
        self.wants_server = arguments["mode"] not in NOT_ONLINE and not self.is_borrowed
        self.is_online = self.was_lost = False
        self.deadline = math.inf
        self._warn = cache(log.warning)  # Each message is given once.

    def open(self) -> None:
        """Start the run, or add our settings to the caller's."""
        if self.is_borrowed:
            self.is_online = not self.run.offline
            self.send(lambda run: run.config.update(self.arguments["config"], allow_val_change=True))
        elif not self._start(self.arguments["mode"]) and self.wants_server:
            self._start("offline")
        # Artifacts are staged in the home folder by default, where an offline run's would stay for ever.
        os.environ.setdefault("WANDB_DATA_DIR", str(self.folder))

    def reopen(self, is_final: bool) -> bool:
        """Open the closed run again if its service was lost, or if it has finished without reaching the server.

        Returns whether it did. The caller must then send again how the run ended.
        """
        if self.is_borrowed:
            return False
        if self.was_lost:
            self.open()
        elif is_final and self.wants_server and not self.is_online:
            self._start(self.arguments["mode"])
        return self.run is not None

    def send(self, work: Callable[[Any], Any]) -> Any:
        """Return `work(run)`, or None if that failed."""
        if (run := self.run) is None:
            return None
        try:
            return self._call(lambda: work(run), CALL_SECONDS)
        except (ConnectionError, TimeoutError, self.wandb.errors.CommError) as error:
            self._lose(error)
        except Exception as error:
            self._warn(f"W&B did not take something: {error}")
        return None

    def close(self, exit_code: int) -> None:
        """Finish the run, and wait up to `finish_timeout` for its upload."""
        if self.is_borrowed or (run := self.run) is None:
            return
        timeout = self.arguments["settings"]["finish_timeout"] or math.inf  # To the client, 0 means no limit.
        try:
            self._call(lambda: run.finish(exit_code), timeout + CALL_SECONDS)
            if self.is_online and self._server_shows(run):
                _mark_synced(self._unsent())
        except TimeoutError:
            pass
        except Exception as error:
            self._lose(error)
        self.run = None
        self._end_service()

    def leave(self) -> None:
        """Undo what `open` did to this process, and say how to send whatever the server lacks."""
        self._end_service()  # At exit, the client would wait for the server again.
        if os.environ.get("WANDB_DATA_DIR") == str(self.folder):
            del os.environ["WANDB_DATA_DIR"]
        if self.wants_server and self._unsent():
            log.warning(f"W&B lacks a part of this run, which is kept offline. {sync_advice([self.folder])}")

    def _start(self, mode: str) -> bool:
        """Call `wandb.init`, and return whether that gave a run."""
        earlier = self._unsent()
        try:
            self.run = self._init(mode)
        except Exception as error:
            _mark_synced(self._unsent() - earlier)  # The failed start's log has no rows.
            if "previously created and deleted" in str(error) and not os.environ.get("WANDB_SWEEP_ID"):
                log.warning(f"The run {self.arguments['id']} was deleted on W&B, so a new one takes its place.")
                _mark_synced(earlier)
                self.arguments["id"] = new_id()
                return self._start(mode)
            fallback = "without it" if mode in NOT_ONLINE else "offline"
            self._warn(f"W&B did not start, so this run goes on {fallback}: {' '.join(str(error).split())}")
            return False
        self.arguments["resume"] = "allow"  # Whatever the user asked of the first start.
        self.is_online = mode not in NOT_ONLINE
        if self.is_online:
            _mark_synced(earlier)  # The server is about to be sent what it lacks of them.
        return True

    def _init(self, mode: str) -> Any:
        timeout = min(self.arguments["settings"]["init_timeout"], (self.deadline - time.monotonic()) / 2)
        arguments = self.arguments | {"mode": mode, "settings": self.arguments["settings"] | {"init_timeout": timeout}}
        if os.environ.get("WANDB_SWEEP_ID"):  # The client would warn that it takes these from the agent.
            arguments |= dict.fromkeys(("id", "project", "entity"))
        os.environ.pop("WANDB_SERVICE", None)  # The socket of whatever launched this job, perhaps on another machine.
        try:
            return self._call(lambda: self.wandb.init(**arguments), timeout + CALL_SECONDS)
        except BaseException:
            self._end_service()  # No other public call frees the id of a run that failed to start.
            raise

    def _server_shows(self, run: Any) -> bool:
        """Ask the server for the run, since `finish` also returns after a refusal, such as of a revoked key."""
        login = {"overrides": {"base_url": run.settings.base_url}, "api_key": run.settings.api_key}
        with suppress(Exception):
            self._call(lambda: self.wandb.Api(**login).run(run.path), CALL_SECONDS)
            return True
        return False

    def _lose(self, error: Exception) -> None:
        self._warn(f"W&B's client has stopped, and is started again when this job ends: {error}")
        run, self.run, self.was_lost = self.run, None, True
        if not self.is_borrowed:
            _clean_up(run.finish)  # It fails, but lets go of the console and of `wandb.run`.
            self._end_service()

    def _end_service(self) -> None:
        """Tell our service to end. If it is still uploading it is not waited for, and ends with this process."""
        if not self.is_borrowed and "WANDB_SERVICE" in os.environ:  # Unset by `_init`, and set for a new service.
            _clean_up(self.wandb.teardown)
            _clean_up(self.wandb.teardown)  # If the first did not return, it left a login that no later run can use.

    def _call(self, work: Callable[[], Any], seconds: float) -> Any:
        return _with_timeout(work, min(seconds, self.deadline - time.monotonic()))

    def _unsent(self) -> set[Path]:
        """The run's transaction logs, one for each start, that `wandb sync` would send."""
        logs = self.folder.glob(f"*run-*/run-{self.arguments['id']}.wandb")
        return {path for path in logs if not path.with_suffix(SYNCED).exists()}


def _mark_synced(logs: set[Path]) -> None:
    """Keep `wandb sync` from sending the rows of these transaction logs a second time."""
    for path in logs:
        with suppress(OSError):
            path.with_suffix(SYNCED).touch()


def _clean_up(work: Callable[[], Any]) -> None:
    with suppress(Exception):
        _with_timeout(work, CLEANUP_SECONDS)


def _with_timeout(work: Callable[[], Any], seconds: float) -> Any:
    """Return `work()`, or raise TimeoutError. It runs in a daemon thread, since an executor's are joined at exit."""
    outcome: Future[Any] = Future()

    def main() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # `wandb.teardown` exits if its service did not end well.
            outcome.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

    threading.Thread(target=main, daemon=True).start()
    try:
        return outcome.result(min(seconds, threading.TIMEOUT_MAX))
    except TimeoutError as error:
        raise TimeoutError(str(error) or "no answer in time") from error
