"""What is written into a run folder from outside its ranks: that it is waiting, its labels, and how it ended."""

from contextlib import suppress
from datetime import datetime
from typing import Literal, NamedTuple

from inpaintlab.errors import InpaintlabError
from inpaintlab.runs.code import Sources, write_copy
from inpaintlab.runs.folder import RunFolder
from inpaintlab.runs.identity import RunIdentity
from inpaintlab.runs.record import Run


class Outcome(NamedTuple):
    """How a rank ended.

    Attributes:
        state: "refused" is a failure that says nothing about the run in the folder.
        is_consequence: Whether it only follows from another rank's end, as a broken connection does.
    """

    state: Literal["finished", "interrupted", "failed", "refused"]
    reason: str = ""
    is_consequence: bool = False


def record_outcome(job: RunIdentity, outcome: Outcome) -> None:
    """Write a job's final status. Each node may do so, and the cause of a failure wins over its consequences."""
    folder = RunFolder(job.settings.folder)
    if outcome.state == "finished":
        folder.update_status(state="finished")
        return
    with suppress(InpaintlabError, OSError), folder.changing():  # The disk may be the cause.
        status, has_progress = folder.status(), folder.has_progress()
        if status.restart_due and job.settings.restart:  # It has failed its checks, so the earlier run stays as it is.
            folder.update_status(restart_due=outcome.state == "interrupted")
            if has_progress:
                return
        is_announced = folder.config.exists() or folder.log.exists() or status.restart_due
        if status.state == "finished" or (outcome.state == "refused" and (has_progress or not is_announced)):
            return
        if not has_progress:
            announce(job)
        if outcome.reason:
            with folder.log.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} supervisor ERROR {outcome.reason}\n")
        if outcome.state == "interrupted" and status.state != "failed":
            folder.update_status(state="interrupted", error=None)
        elif outcome.state != "interrupted" and not (outcome.is_consequence and status.state == "failed"):
            folder.update_status(state="failed", error=outcome.reason)


def announce(job: RunIdentity, sources: Sources | None = None) -> None:
    """Record a run that has not begun, so that `status` lists it and another sweep finds it."""
    folder = RunFolder(job.settings.folder)
    Run(**dict(job)).write(folder)
    keep_sources(folder, job, sources or {})


def keep_sources(folder: RunFolder, job: RunIdentity, sources: Sources) -> None:
    """Copy the plug-ins' source into the run. Each version of its code has a folder of its own."""
    write_copy(sources, folder.source_copy(job.code))


def relabel(job: RunIdentity) -> None:
    """Give a finished run the job's `name` and `notes`."""
    folder, labels = RunFolder(job.settings.folder), {"name": job.settings.name, "notes": job.settings.notes}
    if any(labels.values()):
        run = Run.read(folder)
        if (settings := run.settings.model_copy(update=labels)) != run.settings:
            with folder.locked(wait=True):
                run.replaced(settings=settings).write(folder)
