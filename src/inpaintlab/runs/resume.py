"""Whether the run in a folder is the one that a job asks for, whether it is finished, and how it goes on."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from inpaintlab.components import targets_in
from inpaintlab.errors import InpaintlabError, Refused
from inpaintlab.runs.folder import RunFolder, Status
from inpaintlab.runs.identity import RunIdentity, code_components
from inpaintlab.runs.record import Changes, Run

if TYPE_CHECKING:  # It imports torch, which a command needs only once it has found a run to compare with.
    from inpaintlab.data.splits import Split

RESTART = "Add restart=true to set that run aside and begin again, or use another run_dir"
LISTED = 12


@dataclass(frozen=True)
class Resumed:
    """A stored run that a job may go on with.

    Attributes:
        run: Its record, as it stands from here on.
        has_recorded_split: Whether `split` is the one that the run recorded, and not changed data.
        has_trained: Whether only the test is left to do.
    """

    run: Run
    split: Split
    has_recorded_split: bool
    has_trained: bool


def can_continue(run: Run, job: RunIdentity, status: Status) -> bool:
    """Whether a job's settings, code and callbacks are those of the run. Its inputs are not looked at."""
    is_same_code = job.settings.allow_changed_code or not _other_code(run, job, status)
    return is_same_code and not run.changed_settings(job, status)


def is_finished(folder: RunFolder, job: RunIdentity) -> bool:
    """Whether the folder holds all that the job would make. If it cannot tell, the job will find out why."""
    with suppress(InpaintlabError):
        status = folder.status()
        if (status.restart_due and job.settings.restart) or not folder.has_results():
            return False
        run = Run.read(folder)
        is_tested = run.test == job.test and not any(key.startswith("protocol.") for key in run.changed_code(job))
        if run.has_trained(job, status) and can_continue(run, job, status) and is_tested:
            from inpaintlab.runs import inputs

            files = inputs.pretrained_files(job.settings)
            return run.pretrained.get("files", files) == files and inputs.has_same_inputs(folder, run, job, True)
    return False


def require_same_settings(folder: RunFolder, job: RunIdentity) -> Run:
    """Raise unless the job's settings and code may go on with the folder's run. This needs neither data nor torch."""
    run, status, settings = Run.read(folder), folder.status(), job.settings
    changed = run.changed_settings(job, status)
    if changed and not _stretches_schedule(changed):
        lines = [f"{key}: {old!r} there, {new!r} now" for key, (old, new) in changed.items()]
        raise refusal(folder, "a run with other settings", lines, "; init_from starts it from this run's weights")
    # A callback may be taken off a run that has steps to go. Its history then says so.
    tolerated = [] if run.has_trained(job, status) else run.removed_callbacks(job)
    if (
        edited := [key for key in _other_code(run, job, status) if key not in tolerated]
    ) and not settings.allow_changed_code:
        lines = [_describe_edit(key, run, job) for key in edited]
        raise refusal(folder, "a run of other code", lines, "; allow_changed_code=true goes on with this code")
    if not folder.last_checkpoint.exists():
        raise Refused(f"{folder.last_checkpoint} is missing. {folder.recovery_hint()}")
    if (status.step or 0) > settings.steps:
        raise Refused(f"{folder.path} is at step {status.step}, past steps={settings.steps}")
    return run


def require_same_run(folder: RunFolder, job: RunIdentity, awaits_start: bool = False) -> Resumed:
    """Raise for any change that the settings do not allow. With `awaits_start`, a study sees to `init_from` itself."""
    from inpaintlab.data.recorded import RecordedSplit, describe_side, same_side
    from inpaintlab.runs import inputs

    run, status, settings = require_same_settings(folder, job), folder.status(), job.settings
    has_trained = run.has_trained(job, status)
    if not awaits_start and (change := inputs.changed_start(folder, run, settings)):
        raise refusal(folder, "a run with another start", [change])

    current = inputs.open_dataset(settings)
    recorded = RecordedSplit(folder.path).find(current, inputs.root_of(settings.dataset))
    masks = dict(inputs.changed_masks(folder, run, job))
    if has_trained and (run.test != job.test or _test_places(run) != _test_places(job)):  # Another test was asked for.
        masks = {key: message for key, message in masks.items() if key == "mask"}
    data = [] if recorded else [inputs.changed_data(folder, current)]
    if (data or masks) and not settings.allow_changed_data:
        raise refusal(
            folder, "a run on other data", [*data, *masks.values()], "; allow_changed_data=true goes on with these"
        )

    changes = dict(job) | {"pinned": run.pinned, "masks": run.masks | inputs.mask_digests(settings)}
    if has_trained:  # The weights stay, and so does all that made them.
        tests = {key: value for key, value in job.code.items() if key.startswith("protocol.")}
        changes |= {"code": job.code | run.code | tests, "callbacks": run.callbacks, "limits": run.limits}
        changes["validated_with"] = run.validated_with or run.validation
    else:
        earlier = [f"{key}={old}" for key, (old, _) in run.changed_settings(job, status).items()]
        if not recorded and run.data and not same_side(run.data, describe_side(current.train)):
            earlier.append(f"data {run.data.get('contents', run.data['fingerprint'])[:8]}")
        if "mask" in masks:
            earlier.append(f"masks {run.masks.get('mask', 'unknown')[:8]}")
        edited = [key for key in _other_code(run, job, status) if not key.startswith("protocol.")]
        earlier += [f"code {run.code.get(key, 'none')[:8]} of {key}" for key in edited]
        changes["history"] = run.history + [f"{what} until step {status.step}" for what in earlier]
    return Resumed(run.replaced(**changes), recorded or current, bool(recorded), has_trained)


def refusal(folder: RunFolder, what: str, lines: list[str], other_way: str = "") -> Refused:
    return Refused("\n  ".join([f"{folder.path} holds {what}:", *lines[:LISTED]]) + f"\n{RESTART}{other_way}.")


def _other_code(run: Run, job: RunIdentity, status: Status) -> list[str]:
    """Once a run has trained, the code of its test may change as freely as the test's settings."""
    keys = run.changed_code(job) + run.removed_callbacks(job)
    return [key for key in keys if not (key.startswith("protocol.") and run.has_trained(job, status))]


def _test_places(identity: RunIdentity) -> list[str]:
    return [path for key, path in identity.places.items() if key.startswith("protocol.")]


def _stretches_schedule(changed: Changes) -> bool:
    """An extended run goes on along the longer schedule. On its old one, the learning rate would stay at its floor."""
    old, new = changed.get("schedule.steps", (None, None))
    return len(changed) == 1 and isinstance(old, (int, float)) and isinstance(new, (int, float)) and new > old


def _describe_edit(key: str, run: Run, job: RunIdentity) -> str:
    if component := code_components(job.settings).get(key):
        return f"{key} ({', '.join(targets_in(component))}) has been edited, or comes from another release"
    fate = "has been taken away" if key in run.removed_callbacks(job) else "is new or has been changed"
    return f"{key} {fate}, and can change the result. If it only watches, give its class `changes_result = False`."
