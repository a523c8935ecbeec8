"""One W&B run, through a client that can neither end our work nor hold it up for long."""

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
from pathlib import Path
from typing import Any

import psutil

from inpaintlab.tracking.options import NOT_ONLINE

CALL_SECONDS = 15  # For a call with no limit of its own, and on top of such a limit.
SERVICE_SECONDS = 2  # For the client's service to write out what it holds.
A_DAY = 86_400
SYNCED = ".wandb.synced"  # `wandb sync` skips the record of a start beside which this file lies.

log = logging.getLogger(__name__)


def new_id() -> str:
    return uuid.uuid4().hex[:12]


def sync_advice(folders: Iterable[Path]) -> str:
    return f"To send it, run: {shlex.join(['wandb', 'sync', '--include-online', *map(str, folders)])}"


def has_unsent(folder: Path) -> bool:
    return any(not path.with_suffix(SYNCED).exists() for path in folder.glob("*run-*/*.wandb"))


def _services() -> set[psutil.Process]:
    """The client does its work in a child process, which SIGTERM ends when a scheduler sends it to a whole job."""
    found = set()
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.name() == "wandb-core":
                found.add(child)
    return found


class Connection:
    """Online if the server answers, and otherwise offline. It reports trouble, and never raises it.

    Attributes:
        run: the client's run. None once it is closed or lost.
        was_lost: whether the client's service has died or stalled.
        deadline: the `time.monotonic()` after which nothing is waited for.
    """

    def __init__(self, arguments: dict[str, Any]) -> None:
        """`arguments` are those of `wandb.init`. A run that the caller has begun is used instead, and left open."""
        import wandb

        self.wandb, self.arguments, self.run = wandb, arguments, wandb.run
        self.is_borrowed, self.wants_server = self.run is not None, arguments["mode"] not in NOT_ONLINE
        self.is_online = self.was_lost = self.is_delivered = False
        self.deadline = math.inf
        self.folder = Path(arguments["dir"], "wandb")
        self._callers_services, self._reported = _services(), set[str]()

    def open(self) -> None:
        if self.is_borrowed:
            self.is_online = not self.run.offline
            self.send(lambda run: run.config.update(self.arguments["config"], allow_val_change=True))
        elif not self.wants_server or not self._open_online():
            self._open_offline()

    def reopen(self, is_final: bool) -> bool:
        """After `close`: whether a second attempt has begun, which must be told again how the run ended."""
        if self.is_borrowed:
            return False
        if self.was_lost:
            self.open()
        elif is_final and self.wants_server and not self.is_online:
            self._open_online()
        return self.run is not None

    def send(self, work: Callable[[Any], Any]) -> Any:
        """Returns `work(run)`, or None if that failed."""
        if (run := self.run) is None:
            return None
        try:
            return self._wait(lambda: work(run), CALL_SECONDS)
        except (ConnectionError, TimeoutError, self.wandb.errors.CommError) as error:
            self._lose(error)
        except Exception as error:
            self._report(f"W&B did not take something: {error}")
        return None

    def close(self, exit_code: int) -> None:
        if self.is_borrowed or (run := self.run) is None:
            return
        patience = self.arguments["settings"]["finish_timeout"] or A_DAY  # To the client, 0 means no limit.
        try:
            self._wait(lambda: run.finish(exit_code), patience + CALL_SECONDS)
            self.is_delivered = self.is_online
        except TimeoutError:
            pass
        except Exception as error:
            self._lose(error)
        self.run = None
        self._end_service()
        if self.is_delivered:
            self._mark_synced(self._logs())

    def leave(self) -> None:
        """Comes last, also after a signal: at exit, the client would wait for the server again."""
        self._end_service()
        if self.wants_server and not self.is_delivered and not self.is_borrowed:
            log.warning(f"W&B lacks a part of this run, which is kept offline. {sync_advice([self.folder])}")

    def _open_online(self) -> bool:
        earlier = self._logs()
        try:
            try:
                self._init()
            except self.wandb.Error as error:
                if "previously created and deleted" not in str(error):
                    raise
                log.warning(f"The run {self.arguments['id']} was deleted on W&B, so a new one takes its place.")
                self.arguments["id"] = new_id()
                self._init()
        except Exception as error:
            self._report(f"W&B did not start, so this run goes on offline: {' '.join(str(error).split())}")
            return False
        self.is_online = True
        self._mark_synced(earlier)  # The server is about to be sent what it lacks of them.
        return True

    def _open_offline(self) -> None:
        self.is_online = False
        try:
            self._init(mode="offline" if self.wants_server else self.arguments["mode"])
        except Exception as error:
            self._report(f"W&B's client did not start, so this run goes on without it: {error}")

    def _init(self, **changes: Any) -> None:
        os.environ.pop("WANDB_SERVICE", None)  # The socket of whatever launched this job, perhaps on another machine.
        arguments, earlier = self.arguments | changes, self._logs()
        if os.environ.get("WANDB_SWEEP_ID"):  # The client would warn that it takes these from the agent.
            arguments |= dict.fromkeys(("id", "project", "entity"))
        patience = min(arguments["settings"]["init_timeout"], (self.deadline - time.monotonic()) / 2)
        arguments["settings"] = arguments["settings"] | {"init_timeout": patience}
        try:
            self.run = self._wait(lambda: self.wandb.init(**arguments), patience + CALL_SECONDS)
        except BaseException:
            self._release_id()
            self._mark_synced(self._logs() - earlier)
            raise
        self.arguments["resume"] = "allow"  # Whatever the user asked of the first opening.

    def _release_id(self) -> None:
        """After a failed start the service holds on to the id."""
        if _services() - self._callers_services:
            self._end_service()
        elif self._callers_services:
            self._try(lambda: self.wandb.setup().assert_service().inform_finish(self.arguments["id"]))

    def _lose(self, error: Exception) -> None:
        self._report(f"W&B's client has stopped, and is started again when this job ends: {error}")
        run, self.run, self.was_lost = self.run, None, True
        if not self.is_borrowed:
            self._stop_own_services()
            self._try(run.finish)  # It fails, but lets go of the console and of `wandb.run`.
        if not self._callers_services:
            self._tear_down()

    def _end_service(self) -> None:
        """Unless it is the caller's."""
        if _services() - self._callers_services:
            self._tear_down()

    def _tear_down(self) -> None:
        self._try(self.wandb.teardown)
        self._stop_own_services()
        self._try(self.wandb.teardown)  # If the first failed, it left a login that no later run can use.

    def _stop_own_services(self) -> None:
        alive = list(_services() - self._callers_services)
        for stop in (psutil.Process.terminate, psutil.Process.kill):
            for service in alive:
                with suppress(psutil.Error):
                    stop(service)
            alive = psutil.wait_procs(alive, SERVICE_SECONDS)[1]

    def _try(self, work: Callable[[], Any]) -> None:
        with suppress(Exception):
            _in_thread(work).result(SERVICE_SECONDS)

    def _wait(self, work: Callable[[], Any], seconds: float) -> Any:
        seconds, outcome = min(seconds, self.deadline - time.monotonic()), _in_thread(work)
        try:
            return outcome.result(seconds)
        except TimeoutError as error:
            raise TimeoutError(str(error) or "no answer in time") from error

    def _logs(self) -> set[Path]:
        """The client's record of each start."""
        return set(self.folder.glob(f"*run-*/run-{self.arguments['id']}.wandb"))

    def _mark_synced(self, logs: set[Path]) -> None:
        """`wandb sync` would add their rows to the run once more."""
        for path in logs:
            with suppress(OSError):
                path.with_suffix(SYNCED).touch()

    def _report(self, message: str) -> None:
        if message not in self._reported:
            self._reported.add(message)
            log.warning(message)


def _in_thread(work: Callable[[], Any]) -> Future[Any]:
    """An executor's threads are waited for at exit, and this one may never return."""
    outcome: Future[Any] = Future()

    def main() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # `wandb.teardown` exits if its service did not end well.
            outcome.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

    threading.Thread(target=main, daemon=True).start()
    return outcome
