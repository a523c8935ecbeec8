"""Comparing a stored run's data, masks and starting weights, by their contents, with those that a job names now."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import product
from pathlib import Path

from inpaintlab.builders import build_dataset, mask_sampler, torch_split
from inpaintlab.components import Component
from inpaintlab.config.schema import Evaluate, Train
from inpaintlab.data.recorded import RecordedSplit
from inpaintlab.data.splits import Split
from inpaintlab.data.training_images import TrainingImages
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.contents import contents_id, file_digests
from inpaintlab.inference.weights import Weights, digest_of, is_foreign, locate, read_weights
from inpaintlab.masks import MaskFolder
from inpaintlab.masks.combining import regimes_of
from inpaintlab.runs import migrate
from inpaintlab.runs.folder import RunFolder
from inpaintlab.runs.identity import RunIdentity
from inpaintlab.runs.record import Model, Run, run_at, settings_of
from inpaintlab.storage.records import digest
from inpaintlab.storage.state_dicts import read_state_dict
from inpaintlab.storage.trust import admit

PRETRAINED_BYTES = 2**20  # Enough of a file of weights to tell it from another.

_answers: dict[str, bool] = {}  # A sweep's cells share their data, so one command looks through it once.


def root_of(component: Component) -> Path | None:
    """The folder or list of a dataset or of a set of masks, if it has one."""
    return Path(root) if isinstance(root := component.get("root"), str) else None


def open_dataset(settings: Train) -> Split:
    """The split of a training job, whose photos must not be mixed with its masks."""
    split = build_dataset(settings.dataset)
    roots = {"mask.root": root_of(settings.mask), "mask.avoid": root_of(settings.avoided_masks or {})}
    for (key, masks), photos in product(roots.items(), (split.listed_train, split.val)):
        if masks and len(photos.without_masks_in(masks)) < len(photos):
            raise InpaintlabError(f"{key} lies inside {photos.folder}, so its images would count as photos. Move it.")
    return split


def mask_folders(settings: Train | Evaluate) -> dict[str, list[MaskFolder]]:
    """The sets of mask files behind the training masks and the protocol's, by their key."""
    protocol = settings.protocol
    components: dict[str, Component | None] = {}
    if isinstance(settings, Train):
        components |= {"mask": settings.mask, "avoided_masks": settings.avoided_masks}
    components["protocol.own_masks"] = protocol.own_masks if isinstance(protocol.own_masks, dict) else None
    components |= {f"protocol.masks.{name}": component for name, component in protocol.masks.items()}
    regimes = {key: regimes_of(mask_sampler(component)) for key, component in components.items() if component}
    folders = {key: [each for each in found if isinstance(each, MaskFolder)] for key, found in regimes.items()}
    return {key: found for key, found in folders.items() if found}


def mask_digests(settings: Train | Evaluate) -> dict[str, str]:
    return {key: digest([contents_id(each.files) for each in found]) for key, found in mask_folders(settings).items()}


def pretrained_files(settings: Train) -> str:
    """A digest of the files that `pretrained` names. While it stays the same, so do the networks."""
    starts = {}
    for name, path in settings.pretrained.items():
        if path and Path(path).is_file():
            with Path(path).open("rb") as file:
                starts[name] = digest(file.read(PRETRAINED_BYTES))
    return digest(starts)


def scored_inputs(settings: Evaluate) -> str | None:
    """A digest of the images and masks of an evaluation on a dataset, by which a study tells that it is outdated."""
    return (
        digest([contents_id(build_dataset(settings.dataset).val), mask_digests(settings)]) if settings.dataset else None
    )


def model_of(weights: Weights) -> Model:
    folder = RunFolder.around(weights.path)
    run = Run.read(folder) if folder.is_run() else None
    return Model(source=str(weights.path), digest=weights.digest(), step=weights.step, run=run)


def training_images(folder: RunFolder, dataset: Component | None = None, seen: tuple[Path, ...] = ()) -> TrainingImages:
    """All images that a run was trained on. If it did not list them, they are sought in its dataset or in `dataset`."""
    if not folder.is_run() or folder.path in seen:
        return TrainingImages.unknown()
    recorded = RecordedSplit(folder.path)
    if listed := recorded.training_images():
        return listed
    settings, images = settings_of(folder), TrainingImages.unknown()
    for stored in filter(None, [settings.dataset, dataset]):
        with suppress(InpaintlabError):
            component = dataset if stored is dataset else admit(stored, None, folder.config)
            if split := recorded.find(build_dataset(component), root_of(component)):
                images = TrainingImages.of(split.train)
                break
    if not settings.init_from:
        return images
    parent = run_at(settings.init_from, beside=folder.path)
    return images | (training_images(parent, dataset, (*seen, folder.path)) if parent else TrainingImages.unknown())


def changed_data(folder: RunFolder, split: Split) -> str:
    """Say in words how a split differs from the recorded one."""
    recorded = RecordedSplit(folder.path)
    side, images = ("train", split.train) if recorded.holds("val", split.val) else ("val", split.val)
    return (
        f"the data: its {side} side had {recorded.record[side]['images']:,} images, "
        f"and the dataset now gives {len(images):,} with other names or contents"
    )


def changed_masks(folder: RunFolder, run: Run, job: RunIdentity) -> Iterator[tuple[str, str]]:
    """For each set of masks whose files are not the run's, its key and a message."""

    def roots(of: RunIdentity) -> dict[str, str]:
        return {
            key: path for key, path in of.places.items() if key.startswith(("mask.", "avoided_masks.", "protocol."))
        }

    def have_same_files() -> bool:
        admitted = admit(run.settings.model_dump(), job.settings.allow_class, folder.config)
        return mask_digests(Train.model_validate(admitted)) == mask_digests(job.settings)

    before, now = roots(run), roots(job)
    if (
        not run.masks
        and before
        and not migrate.has_same_mask_folders([*before.values()], [*now.values()], have_same_files)
    ):
        yield "mask", f"the masks: the run had {', '.join(before.values())}"
    for key, contents in mask_digests(job.settings).items() if run.masks else ():
        if run.masks.get(key, contents) != contents:
            root = next((path for name, path in now.items() if name.startswith(key)), "its folder")
            yield key, f"the masks of {key}: {root} holds other files than the run had"


def changed_start(folder: RunFolder, run: Run, settings: Train) -> str | None:
    """A message if `init_from` holds other weights than the run started from."""
    source, start = settings.init_from, run.start
    if not source or not start:
        return None
    if source == run.settings.init_from and not Path(source).exists():
        return None  # The weights are not needed again, and a Hub repository is not asked at each start.
    if start.digest is None:
        same = migrate.began_from(folder, start.source, source, run_at(source, beside=folder.path), weights_digest)
    else:
        same = start.digest == weights_digest(source)
    return None if same else f"init_from: {source} holds other weights than the run started from"


def weights_digest(source: str) -> str:
    path = RunFolder(Path(source)).weights if Path(source).is_dir() else Path(source)
    return _weights_digest(source, path.stat().st_ctime_ns if path.exists() else None)


@lru_cache(maxsize=4096)
def _weights_digest(source: str, changed_at: int | None) -> str:
    return digest_of(read_state_dict(path)) if is_foreign(path := locate(source)) else read_weights(path).digest()


def has_same_inputs(folder: RunFolder, run: Run, job: RunIdentity, thorough: bool = False) -> bool:
    """Whether the data, the masks and the starting weights are the run's.

    Data that this machine does not have, such as a node's own copy, is taken on trust while its path stays the same.
    """
    if changed_start(folder, run, job.settings):
        return False
    paths = {key: path for key, path in job.places.items() if key != "init_from"}
    if paths.items() <= run.places.items() and not all(Path(str(path)).exists() for path in paths.values()):
        return True
    if any(changed_masks(folder, run, job)):
        return False
    recorded, dataset = RecordedSplit(folder.path), job.settings.dataset
    if (key := json.dumps([recorded.record, dataset, thorough])) not in _answers:
        split = open_dataset(job.settings)
        if thorough and "contents" in recorded.record["train"]:
            look_at_every_file(split)
        _answers[key] = recorded.find(split, root_of(dataset)) is not None
    return _answers[key]


def look_at_every_file(split: Split) -> None:
    """Notice files that were rewritten in place. In a very large dataset, a start only looks at a sample."""
    for side in (split.listed_train, split.val):
        file_digests(side, thorough=True)


def look_again() -> None:
    """Forget what this process has seen of the data."""
    _answers.clear()
    torch_split.cache_clear()
