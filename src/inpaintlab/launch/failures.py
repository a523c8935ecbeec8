"""Why a rank ended: in words, and in the run folder."""

import signal
import traceback
from contextlib import suppress
from datetime import datetime

from inpaintlab.errors import LOST_RANK, InpaintlabError
from inpaintlab.launch.board import Failure
from inpaintlab.launch.jobs import Job
from inpaintlab.storage.run_folder import RunFolder

UNSAVED = Failure("The run could not stop in time, so it was ended. It goes on from its last checkpoint.", True)


def failure_of(error: BaseException, rank: int, ranks: int) -> Failure:
    is_explained = isinstance(error, (InpaintlabError, OSError))
    reason = (str(error) if is_explained else "".join(traceback.format_exception(error)))[-4000:]
    return Failure(f"Rank {rank}: {reason}" if ranks > 1 else reason, False)


def failure_of_exit(code: int, rank: int, ranks: int) -> Failure:
    process = f"The process of rank {rank}" if ranks > 1 else "Its process"
    if code >= 0:
        return Failure(f"{process} ended with code {code}", True)
    hint = ", which usually means that memory ran out" if -code == signal.SIGKILL else ""
    name = next((number.name for number in signal.Signals if number == -code), f"signal {-code}")
    return Failure(f"{process} was killed by {name} (code {code}){hint}", True)


def record(job: Job, failure: Failure, state: str = "failed") -> None:
    """Only rank 0 writes the status, and it may have been killed, or have seen no more than a broken connection."""
    if not job.keeps_a_run:
        return
    folder = RunFolder(job.folder)
    with suppress(InpaintlabError, OSError), folder.locked():
        folder.require_own()
        status = folder.status()
        is_unexplained = status["state"] in ("missing", "waiting", "running") or LOST_RANK.search(
            str(status.get("error"))
        )
        if status["state"] != "finished" and (is_unexplained or failure.is_abrupt):
            if not folder.has_progress():
                folder.write_settings(job.settings)
            folder.update_status(state=state, error=failure.reason if state == "failed" else None)
            with folder.log.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} launcher ERROR {failure.reason}\n")
