"""A stored run's data, masks and starting weights, against those that a command names now."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inpaintlab.config.builders import OWN_DATASETS, build_dataset, mask_sampler, open_dataset, torch_split
from inpaintlab.config.identity import Model, Run, run_at
from inpaintlab.config.settings import places
from inpaintlab.data.recorded import RecordedSplit, TrainingImages
from inpaintlab.data.splits import Split
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.contents import contents_id, file_digests
from inpaintlab.masks import MaskFolder
from inpaintlab.masks.combining import regimes_of
from inpaintlab.storage.records import digest, read_record
from inpaintlab.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from inpaintlab.inference.weights import Weights

Settings = Mapping[str, Any]

_answers: dict[str, bool] = {}  # A sweep's cells share their data, so one command looks through it once.


def root_of(dataset: Settings) -> Path | None:
    return Path(dataset["root"]) if isinstance(dataset.get("root"), str) else None


def is_own_dataset(dataset: Settings) -> bool:
    """A run folder may come from a stranger, so its config.yaml is trusted to build only these."""
    return dataset["_target_"] in OWN_DATASETS and is_flat(dataset)


def is_flat(part: Settings) -> bool:
    return not any(isinstance(value, dict) for value in part.values())


def mask_digests(settings: Settings) -> dict[str, str]:
    """Of the files behind the training masks and the protocol's, where they are read from files."""
    protocol = settings["protocol"]
    parts = {"mask": settings.get("mask"), "protocol.own_masks": protocol.get("own_masks")}
    parts |= {f"protocol.masks.{name}": part for name, part in protocol["masks"].items()}
    digests = {}
    for key, part in parts.items():
        regimes = regimes_of(mask_sampler(part)) if isinstance(part, dict) else []
        if folders := [regime for regime in regimes if isinstance(regime, MaskFolder)]:
            digests[key] = digest([contents_id(folder.files) for folder in folders])
    return digests


def scored_inputs(settings: Settings) -> str:
    """Of the images and mask files of an evaluation on a dataset, by which a study tells that one is outdated."""
    return digest([contents_id(build_dataset(settings["dataset"]).val), mask_digests(settings)])


def model_of(weights: "Weights") -> Model:
    folder = RunFolder.around(weights.path)
    run = Run.read(folder) if folder.is_run() else None
    return Model(source=str(weights.path), digest=weights.digest(), step=weights.step, run=run)


def training_images(folder: RunFolder, dataset: Settings | None = None, seen: tuple[Path, ...] = ()) -> TrainingImages:
    """Format 1 did not list them, but its data may still be where it was, or be `dataset`."""
    if not folder.is_run() or folder.path in seen:
        return TrainingImages.unknown()
    recorded = RecordedSplit(folder.path)
    if listed := recorded.training_images():
        return listed
    settings, images = folder.settings(), TrainingImages.unknown()
    for part in filter(None, [settings["dataset"] if is_own_dataset(settings["dataset"]) else None, dataset]):
        with suppress(InpaintlabError):
            if split := recorded.find(build_dataset(dict(part)), root_of(part)):
                images = TrainingImages(file_digests(split.train), complete=True)
                break
    if not settings["init_from"]:
        return images
    parent = run_at(settings["init_from"], beside=folder.path)
    return images | (training_images(parent, dataset, (*seen, folder.path)) if parent else TrainingImages.unknown())


def changed_data(folder: RunFolder, split: Split) -> str:
    """In words, for a split that is not the recorded one."""
    recorded = RecordedSplit(folder.path)
    side, images = ("train", split.train) if recorded.holds("val", split.val) else ("val", split.val)
    return (
        f"the data: its {side} side had {recorded.record[side]['images']:,} images, "
        f"and the dataset now gives {len(images):,} with other names or contents"
    )


def changed_masks(run: Run, settings: Settings) -> Iterator[str]:
    def roots(of: Settings) -> dict[str, str]:
        return {key: path for key, path in places(of).items() if key.startswith(("mask.", "protocol."))}

    settings, recorded = run.adopt(settings), run.masks
    before, now = roots(run.settings), roots(settings)
    if not recorded and before != now:  # Format 1 knows its masks only by their place.
        if all(Path(path).exists() for path in before.values()):
            recorded = mask_digests(run.settings)
        elif [Path(path).name for path in before.values()] != [Path(path).name for path in now.values()]:
            yield f"the masks: it has no record of what {', '.join(before.values())} held"
    for key, contents in mask_digests(settings).items() if recorded else ():
        if recorded.get(key, contents) != contents:
            root = next((path for name, path in now.items() if name.startswith(key)), "its folder")
            yield f"the masks of {key}: {root} holds other files than the run had"


def changed_start(folder: RunFolder, run: Run, settings: Settings) -> str | None:
    source, start = settings["init_from"], run.start
    if not source or not start:
        return None
    if source == run.settings["init_from"] and not Path(source).exists():
        return None  # The weights are not needed again, and a Hub repository is not asked at each start.
    if start.digest is None:
        same = _format_1_began_from(folder, start.source, source)
    else:
        same = start.digest == weights_digest(source)
    return None if same else f"init_from: {source} holds other weights than the run started from"


def _format_1_began_from(folder: RunFolder, earlier: str, source: str) -> bool:
    """With no digest to go by: the weights lie where they did, and their run has not trained since."""
    if earlier != source:
        if Path(earlier).exists():
            if weights_digest(earlier) != weights_digest(source):
                return False
        elif Path(earlier).parts[-_depth(earlier) :] != Path(source).parts[-_depth(source) :]:
            return False
    parent = run_at(source, beside=folder.path)
    if parent is None or Path(source).name.startswith("step-"):
        return True
    own, theirs = _starts(folder), _starts(parent)
    trained = [start["time"] for start in theirs if start.get("step", -1) != parent.status()["step"]]
    return not (own and trained and trained[-1] > own[0]["time"])


def _depth(source: str) -> int:
    """How many parts of the path name the run and the file in it."""
    return {".ckpt": 3, ".safetensors": 2}.get(Path(source).suffix, 1)


def _starts(folder: RunFolder) -> list[dict[str, Any]]:
    path = folder.path / "provenance.json"
    return read_record(path)["starts"] if path.exists() else []


def weights_digest(source: str) -> str:
    path = RunFolder(Path(source)).weights if Path(source).is_dir() else Path(source)
    return _weights_digest(source, path.stat().st_ctime_ns if path.exists() else None)


@lru_cache(maxsize=4096)
def _weights_digest(source: str, changed_at: int | None) -> str:
    from inpaintlab.inference.weights import read_weights

    return read_weights(source).digest()


def has_same_data(folder: RunFolder, run: Run, settings: Settings, thorough: bool) -> bool:
    """Data and masks. Those that this machine does not have, such as a node's own copy, are taken on trust."""
    paths = {key: path for key, path in places(run.adopt(settings)).items() if key != "init_from"}
    is_absent = not all(Path(path).exists() for path in paths.values())
    if is_absent and paths.items() <= places(run.settings).items():
        return True
    if any(changed_masks(run, settings)):
        return False
    recorded = RecordedSplit(folder.path)
    if (key := json.dumps([recorded.record, settings["dataset"], thorough])) not in _answers:
        split = open_dataset(dict(settings))
        if thorough and "contents" in recorded.record["train"]:
            look_at_every_file(split)
        _answers[key] = recorded.find(split, root_of(settings["dataset"])) is not None
    return _answers[key]


def look_at_every_file(split: Split) -> None:
    for side in (split.listed_train, split.val):
        file_digests(side, thorough=True)


def look_again() -> None:
    _answers.clear()
    torch_split.cache_clear()
