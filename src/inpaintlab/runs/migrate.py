"""Everything that inpaintlab knows about its older formats.

Each reader passes what it has read through one function here, and gets it in today's format. Reading changes no file.
A folder is upgraded on disk when a job next writes to it.

Format 1 recorded no code, no masks and no digest of the starting weights. Format 2 knew code by what it computed
from fixed inputs, and made paths of all arguments that were named like one.
"""

import json
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from inpaintlab.errors import InpaintlabError
from inpaintlab.runs.folder import RunFolder
from inpaintlab.storage.records import FORMAT_VERSION, leaves, read_record

Record = dict[str, Any]

FORMAT_1_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp")
OBSERVERS = ("LearningRateMonitor", "DeviceStatsMonitor", "ModelCheckpoint", "ModelSummary", "ProgressBar")
LIMITS = ("EarlyStopping", "Timer")


class Probe(BaseModel):
    """Format 2's record of a component: for each tensor that it made, a tolerance and then some projections."""

    source: str
    behaviour: list[list[float]] | None

    def agrees_with(self, other: "Probe") -> bool:
        if self.source == other.source:
            return True
        if self.behaviour is None or other.behaviour is None or len(self.behaviour) != len(other.behaviour):
            return False
        rows = zip(self.behaviour, other.behaviour)
        return all(abs(value - same) <= ours[0] for ours, theirs in rows for value, same in zip(ours, theirs))


class Origin(BaseModel):
    """The format in which a run began, and what only that format recorded."""

    format: int = FORMAT_VERSION
    probes: dict[str, Probe] = {}

    def has_recorded(self, callback_key: str) -> bool:
        """Callbacks that were passed from Python are recorded from format 3 on."""
        return self.format >= 3 or not callback_key.startswith("passed.")

    def other_code(self, other: "Origin") -> dict[str, str]:
        """For each component that behaved otherwise in the two runs, a digest of its source in this one."""
        shared = (key for key in self.probes if key in other.probes)
        return {key: self.probes[key].source for key in shared if not self.probes[key].agrees_with(other.probes[key])}


# Runs


def run_record(settings: Mapping[str, Any], record: Mapping[str, Any], folder: Path) -> Record:
    """The fields of a `Run`, from its config.yaml and its identity.json, or from their copies in another record."""
    version = settings.get("format_version", FORMAT_VERSION)
    settings = {key: value for key, value in settings.items() if key != "format_version"}
    if version == 1:
        settings = {"restart": False, "allow_large_holes": False, "allow_changed_code": False} | settings
        settings["logger"] = {}
    if "origin" in record:
        return {**record, "settings": settings}
    start = record.get("start") or (settings["init_from"] and {"source": settings["init_from"]}) or None
    if start and (parent := start.get("run")):
        start = start | {"run": run_record(parent["settings"], parent, Path(start["source"]).parent)}
    origin = {"format": record.get("began_in_format", min(version, 2)), "probes": record.get("code", {})}
    upgraded = {"settings": settings, "start": start, "origin": origin, "code": {}}
    upgraded["pinned"] = ["steps"] if re.search(r"-seed\d+.*-(steps|epochs)", folder.name) else []
    return {**record, **upgraded, **_callbacks_by_name(settings)}


def _callbacks_by_name(settings: Mapping[str, Any]) -> Record:
    """The classes of stored callbacks must not be imported, so Lightning's are told by their names."""
    found: Record = {"callbacks": {}, "limits": leaves(settings.get("trainer", {}).get("max_time"), "trainer.max_time")}
    for name, callback in settings.get("callbacks", {}).items():
        target = str((callback or {}).get("_target_"))
        if not (target.startswith("lightning.") and target.endswith(OBSERVERS)):
            role = "limits" if target.startswith("lightning.") and target.endswith(LIMITS) else "callbacks"
            values = leaves(callback, f"callbacks.{name}").items()
            found[role] |= {key: value for key, value in values if not str(value).startswith(str(settings["run_dir"]))}
    return found


def continued(origin: Origin, stored: Record, settings: Record) -> Record:
    """The settings with which a job goes on with a run that began in an older format."""
    for key in ("model", "mask", "losses", "discriminator", "augment", "protocol", "callbacks"):
        settings[key] = _with_stored_paths(settings[key], stored[key])
    if origin.format == 1:  # It keeps its validation masks, its metrics and the size of its loss.
        protocol = settings["protocol"] | {"own_masks": None}
        if protocol["name"] == "perceptual":
            protocol["metrics"] = [name for name in protocol["metrics"] if name != "texture"]
        settings |= {"protocol": protocol, "sums_stages": True}
    return settings


def _with_stored_paths(typed: Any, stored: Any) -> Any:
    """A plug-in's argument stays absolute, if the run stored it so and it really is a path."""
    if isinstance(typed, dict) and isinstance(stored, dict):
        return {key: _with_stored_paths(value, stored.get(key)) for key, value in typed.items()}
    if isinstance(typed, str) and isinstance(stored, str) and Path(stored).is_absolute() and Path(stored).exists():
        return stored if str(Path(typed).expanduser().resolve()) == stored else typed
    return typed


def has_same_mask_folders(before: Sequence[str], now: Sequence[str], have_same_files: Callable[[], bool]) -> bool:
    """Compare masks without a recorded digest: by their files if they are still there, or else by their names."""
    if list(before) == list(now):
        return True
    if all(Path(path).exists() for path in before):
        return have_same_files()
    return [Path(path).name for path in before] == [Path(path).name for path in now]


def began_from(
    run: RunFolder, earlier: str, source: str, parent: RunFolder | None, digest: Callable[[str], str]
) -> bool:
    """Compare starting weights without a recorded digest: they lie where they did, and have not been trained since."""
    depth = {".ckpt": 3, ".safetensors": 2}.get(Path(source).suffix, 1)  # The parts that name the run and its file.
    if earlier != source:
        if Path(earlier).exists():
            if digest(earlier) != digest(source):
                return False
        elif Path(earlier).parts[-depth:] != Path(source).parts[-depth:]:
            return False
    if parent is None or Path(source).name.startswith("step-"):
        return True
    own, theirs = _starts(run), _starts(parent)
    trained = [start["time"] for start in theirs if start.get("step", -1) != parent.status().step]
    return not (own and trained and trained[-1] > own[0]["time"])


def _starts(folder: RunFolder) -> list[Record]:
    path = folder.path / "provenance.json"
    return read_record(path)["starts"] if path.exists() else []


# Splits


def split_record(record: Record) -> Record:
    return {"suffixes": FORMAT_1_SUFFIXES, "keeps_duplicates": True} | record


def has_own_listing(split: Record) -> bool:
    """Whether a split was made by format 1's rule for finding photos, which `are_photos` repeats."""
    return tuple(split["suffixes"]) == FORMAT_1_SUFFIXES


def are_photos(names: Sequence[str]) -> list[bool]:
    """For each of a folder's images, whether format 1 took it for a photo."""
    keys = [unicodedata.normalize("NFC", name.rpartition(".")[0]) for name in names]
    listed = [name.lower().endswith(FORMAT_1_SUFFIXES) for name in names]
    known, owners = set(compress(keys, listed)), (re.fullmatch(r"(.+)_mask\d*", key) for key in keys)
    return [is_listed and not (owner and owner[1] in known) for is_listed, owner in zip(listed, owners)]


def image_digests(arrays: Record, split: Record, folder: Path, is_prepared: Callable[[Path], object]) -> Record:
    """Format 2 called a Dataset's items completely known, and lacked the sources of prepared files."""
    if "pixels" in arrays:
        return arrays
    sides, run = [split["train"]], read_record(path) if (path := folder / "identity.json").exists() else {}
    while run := (run.get("start") or {}).get("run") or {}:
        sides.append(run.get("data") or {})
    folders = [Path(side["folder"]) for side in sides if "folder" in side]
    has_items = Path("dataset.train") in folders
    is_complete = arrays["complete"] and not (has_items or any(map(is_prepared, folders)))
    return arrays | {"complete": is_complete, "pixels": arrays["training"][: None if has_items else 0]}


# Evaluations


def written_inputs(folder: Path, files: Sequence[Path]) -> set[Path]:
    """Those of the files that an earlier `write_inputs` wrote, before it tagged them.

    Each mask then lies in `masks/<set>/` beside its namesake in `masked/<set>/`, and its name begins like its image's.
    """
    names = {path.relative_to(folder).parts for path in files if path.suffix == ".png"}
    cases = {name[1:] for name in names if len(name) > 2 and name[0] == "masks" and ("masked", *name[1:]) in names}
    stems = {"/".join(case[1:]).removesuffix(".png") for case in cases}
    photos = {re.sub(r"(?i)[_.-]mask[_-]?\d*$", "", stem) for stem in stems} | stems
    images = {folder / "images" / f"{stem}.png" for stem in photos}
    return images | {folder.joinpath(kind, *case) for case in cases for kind in ("masks", "masked")}


# Weights and checkpoints


def weights_description(metadata: Mapping[str, str], path: Path) -> Record:
    """The description in a weights file. Format 1 had a key for each fact, and none for the step."""
    if "inpaintlab" in metadata or "architecture" not in metadata:
        return dict(json.loads(metadata.get("inpaintlab", "{}")))
    run = RunFolder(path.parent)
    step = run.status().step if path == run.weights else None
    return {**metadata, "architecture": json.loads(metadata["architecture"]), "step": step}


def training_checkpoint(old: Record, run: RunFolder, hyperparameters: Sequence[str]) -> Record:
    """A checkpoint in today's layout. Format 1 takes its hyperparameters from its run's config.yaml."""
    if old["format_version"] == 2 and (micro := old.get("callbacks", {}).pop("KeepMicroBatchSize", None)):
        old["callbacks"]["RunCheckpoint"]["micro_batch"] = micro
    if old["format_version"] > 1:
        return old
    checkpoint = {key: old[key] for key in ("format_version", "global_step", "state_dict", "architecture", "generator")}
    checkpoint |= {
        "pytorch-lightning_version": "2.6.0",
        "epoch": 0,
        "optimizer_states": [updater["optimizer"] for updater in old["updaters"].values()],
        "lr_schedulers": [],
        "scalers": {name: updater["scaler"] for name, updater in old["updaters"].items()},
        "window": {f"loss/{name}": values for name, values in old["progress"]["losses"].items()},
        "callbacks": {"RunCheckpoint": {"best": old["progress"]["best"]}},
    }
    if run.is_run():
        settings = run.read_settings()
        checkpoint["hyper_parameters"] = {key: settings[key] for key in hyperparameters if key in settings}
        checkpoint["hyper_parameters"]["sums_stages"] = True
    return checkpoint


def optimizer_state(stored: Record, groups: Sequence[Sequence[int]]) -> Record:
    """Split format 1's single parameter group. `groups` holds each parameter's position in its network."""
    if len(stored["param_groups"]) > 1:
        return stored
    return stored | {"param_groups": [stored["param_groups"][0] | {"params": list(group)} for group in groups]}


def optimized_names(checkpoint: Record, owner: str, stored: Record, names: list[str]) -> list[str]:
    """The names of the parameters in an optimiser's state. Format 1 numbered them in the network's order."""
    if "optimized" in checkpoint:
        return checkpoint["optimized"][owner]
    if len(names) != len(stored["param_groups"][0]["params"]):
        raise InpaintlabError("init_keep: a checkpoint of format 1 gives its optimisers only to the same networks")
    return names


def hyperparameters(checkpoint: Record, path: Path) -> Record:
    if "hyper_parameters" not in checkpoint:
        raise InpaintlabError(f"{path} has format 1, so it needs its run's config.yaml. `inpaintlab.load` does not.")
    return checkpoint["hyper_parameters"]
