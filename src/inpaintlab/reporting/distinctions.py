"""What tells one trained model from another, apart from its seed. Where nothing does, they are seeds of one run."""

import re
from pathlib import Path
from typing import Any

from inpaintlab.data.recorded import same_side
from inpaintlab.runs.record import Model, Run
from inpaintlab.storage.records import differences

Distinctions = dict[str, Any]  # What differs, with the first model's value.


def distinctions(model: Model, other: Model) -> Distinctions:
    """What tells two models apart. Both must have a run, and what a run has not recorded is taken to be the same."""
    assert model.run and other.run
    ours, theirs = model.run.recipe, other.run.recipe
    found = {key: ours.get(key) for key in differences(ours, theirs) if key != "init_from"}
    if not found:  # Other settings bring other code with them.
        found |= _code(model.run, other.run)
    ours, theirs = model.run.callbacks | model.run.limits, other.run.callbacks | other.run.limits
    found |= {key: ours.get(key) for key in differences(ours, theirs)}
    found |= _data(model.run, other.run) | _start(model.run, other.run)
    if model.run.history != other.run.history:
        found["earlier"] = "; ".join(model.run.history) or None
    return found | {key: stage(model).get(key) for key in differences(stage(model), stage(other))}


def stage(model: Model) -> Distinctions:
    """How far it was trained. Each seed's best checkpoint has a step of its own, and they still belong together."""
    assert model.run
    name, steps = Path(model.source).name, model.run.settings.steps
    if name == "best.ckpt" or (model.step is None and name.startswith("step-")):
        return {"steps": steps, "weights": name}
    return {"steps": steps if model.step in (None, model.run.stopped_at) else model.step}


def _code(run: Run, other: Run) -> Distinctions:
    edited = {key: code for key, code in run.training_code.items() if other.code.get(key, code) != code}
    edited |= {
        key: code for key, code in run.origin.other_code(other.origin).items() if not key.startswith("protocol.")
    }
    if run.pretrained and all(other.pretrained.get(key, value) != value for key, value in run.pretrained.items()):
        return {"pretrained": run.pretrained["networks"][:8]}
    return {f"{key}.code": code[:8] for key, code in edited.items()}


def _data(run: Run, other: Run) -> Distinctions:
    ours, theirs = run.places, other.places
    elsewhere = {key: ours.get(key) for key in differences(ours, theirs)}
    data = {key: path for key, path in elsewhere.items() if key.startswith("dataset.")}
    masks = {key: path for key, path in elsewhere.items() if key.startswith("mask.")}
    if run.data and other.data:
        contents = run.data.get("contents", run.data["fingerprint"])[:8]
        data = {} if same_side(run.data, other.data) else data or {"data": contents}
    if "mask" in run.masks and "mask" in other.masks:
        masks = {} if run.masks["mask"] == other.masks["mask"] else masks or {"masks": run.masks["mask"][:8]}
    else:  # Masks without a recorded digest are known by their folder's name.
        masks = {key: path for key, path in masks.items() if Path(path or "").name != Path(theirs.get(key, "")).name}
    return data | masks


def _start(run: Run, other: Run) -> Distinctions:
    ours, theirs = run.start, other.start
    if not (ours and theirs):
        return {"init_from": ours and _cell_name(ours.source)} if ours or theirs else {}
    if ours.digest == theirs.digest if ours.digest and theirs.digest else ours.source == theirs.source:
        return {}
    if ours.run and theirs.run:
        if earlier := distinctions(ours, theirs):
            return {f"init_from.{key}": value for key, value in earlier.items()}
        seeds = [each.settings.seed for each in (run, ours.run, other, theirs.run)]
        if seeds[0] == seeds[1] != seeds[2] == seeds[3]:  # Each seed starts from its own run, as in a study.
            return {}
    return {"init_from": ours.source if ours.source != theirs.source else f"{ours.source}@{ours.digest}"}


def _cell_name(source: str) -> str:
    path = Path(source)
    name = path.parent.name if path.name == "weights.safetensors" else path.name
    return re.sub(r"-seed\d+(.*)-\w{8}$", r"\1", name)
