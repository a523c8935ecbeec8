"""Whether the run in a folder is the one that a command asks for, and may go on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inpaintlab.api import inputs
from inpaintlab.config.builders import open_dataset
from inpaintlab.config.identity import Run
from inpaintlab.config.settings import code_parts, interventions, targets_of
from inpaintlab.config.sources import source_digests
from inpaintlab.data.recorded import RecordedSplit, describe_side, same_side
from inpaintlab.data.splits import Split
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.records import differences
from inpaintlab.storage.run_folder import RunFolder

RESTART = "Add restart=true to set that run aside and begin again, or use another run_dir"
LISTED = 12


@dataclass(frozen=True)
class Resumed:
    run: Run  # As it goes on from here.
    split: Split
    has_recorded_split: bool
    is_unchanged: bool


def is_same_run(folder: RunFolder, settings: dict[str, Any], thorough: bool = False) -> bool:
    """True only where that is sure without running any of the run's code."""
    try:
        run = Run.read(folder)
        if run.changed_settings(settings) or inputs.changed_start(folder, run, settings):
            return False
        sources = source_digests(settings) if run.code else {}
        same_sources = all(code.source == sources.get(key) for key, code in run.code.items())
        return same_sources and inputs.has_same_data(folder, run, settings, thorough)
    except InpaintlabError:  # The cell will fail on it by itself.
        return False


def require_same_settings(folder: RunFolder, settings: dict[str, Any]) -> Run:
    run = Run.read(folder)
    changed = run.changed_settings(settings)
    if changed and not _stretches_schedule(changed):
        lines = [f"{key}: {old!r} there, {new!r} now" for key, (old, new) in changed.items()]
        raise _refusal(folder.path, "a run with other settings", lines, "; init_from starts it from this run's weights")
    folder.require_checkpoint(settings["steps"])
    return run


def require_same_run(folder: RunFolder, settings: dict[str, Any], awaits_start: bool = False) -> Resumed:
    """Refuses any change that the settings do not allow. With `awaits_start`, a study sees to `init_from` itself."""
    from inpaintlab.api.behaviour import describe_code

    run = require_same_settings(folder, settings)
    if not awaits_start and (change := inputs.changed_start(folder, run, settings)):
        raise _refusal(folder.path, "a run with another start", [change])
    stretched = run.changed_settings(settings)
    earlier = [f"{key}={old}" for key, (old, _) in stretched.items()]
    before = interventions(run.settings)
    earlier += [f"{key}={before.get(key)}" for key in differences(before, interventions(settings))]
    settings = run.adopt(settings)

    current = open_dataset(settings)
    recorded = RecordedSplit(folder.path).find(current, inputs.root_of(settings["dataset"]))
    data = [] if recorded else [inputs.changed_data(folder, current)]
    masks = list(inputs.changed_masks(run, settings))
    if (data or masks) and not settings["allow_changed_data"]:
        way = "; allow_changed_data=true goes on with these"
        raise _refusal(folder.path, "a run on other data", data + masks, way)
    if not recorded and run.data and not same_side(run.data, describe_side(current.train)):
        earlier.append(f"data {run.data.get('contents', run.data['fingerprint'])[:8]}")
    mask_digests = inputs.mask_digests(settings)
    if masks and run.masks.get("mask") != mask_digests.get("mask"):
        earlier.append(f"masks {run.masks.get('mask', 'unknown')[:8]}")

    known = {key: code for key, code in run.code.items() if not (stretched and key == "schedule")}
    code = describe_code(settings, known)
    edited = [key for key in known if key in code and not known[key].behaves_like(code[key])]
    if edited and not settings["allow_changed_code"]:
        lines = [_edit(key, settings, code[key].behaviour is None) for key in edited]
        raise _refusal(folder.path, "a run of other code", lines, "; allow_changed_code=true goes on with this code")
    earlier += [f"code {known[key].source[:8]} of {key}" for key in edited if not key.startswith("protocol.")]

    history = run.history + [f"{what} until step {folder.status()['step']}" for what in earlier]
    run = run.model_copy(update={"settings": settings, "masks": mask_digests, "code": code, "history": history})
    return Resumed(run, recorded or current, bool(recorded), not (stretched or data or masks or edited))


def _stretches_schedule(changed: dict[str, tuple[Any, Any]]) -> bool:
    """An extended run goes on along the longer schedule. On its old one, the learning rate would stay at its floor."""
    old, new = changed.get("schedule.steps", (None, None))
    return len(changed) == 1 and isinstance(old, (int, float)) and isinstance(new, (int, float)) and new > old


def _edit(key: str, settings: dict[str, Any], is_untried: bool) -> str:
    finding = "has been edited, and does not run on a CPU to compare" if is_untried else "has changed its behaviour"
    return f"{key} ({', '.join(targets_of(code_parts(settings)[key]))}) {finding}"


def _refusal(folder: Path, what: str, lines: list[str], other_way: str = "") -> InpaintlabError:
    return InpaintlabError("\n  ".join([f"{folder} holds {what}:", *lines[:LISTED]]) + f"\n{RESTART}{other_way}.")
