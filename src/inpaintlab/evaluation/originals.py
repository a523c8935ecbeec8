"""The images and masks that an evaluation's settings stand for."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from inpaintlab.builders import build_dataset
from inpaintlab.components import TORCH_DATASETS, Component, target_of
from inpaintlab.config.schema import Evaluate
from inpaintlab.data.recorded import RecordedSplit
from inpaintlab.data.splits import photos_in
from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.cases import Cases, GivenMasks
from inpaintlab.evaluation.mask_sets import mask_sets
from inpaintlab.evaluation.polarity import hole_setting, inverted_masks
from inpaintlab.images.contents import file_digests, without_results
from inpaintlab.images.layouts import written_mask_sets
from inpaintlab.images.listing import Listing, list_images
from inpaintlab.images.mask_rule import MaskRule
from inpaintlab.images.pairing import Partners
from inpaintlab.images.screening import photo_problems
from inpaintlab.images.sizes import Size
from inpaintlab.images.value_range import checked_range
from inpaintlab.masks import MaskFolder, Sampler
from inpaintlab.masks.combining import regimes_of
from inpaintlab.runs import inputs
from inpaintlab.runs.folder import RunFolder
from inpaintlab.runs.record import settings_of
from inpaintlab.storage.records import differences
from inpaintlab.storage.trust import admit


def find_originals(settings: Evaluate, trained: RunFolder | None) -> Listing:
    """Return the photos to score. Deep ones are read in the range that is given, or else in the run's."""
    own = settings_of(trained).dataset if trained else {}
    if settings.images:
        photos = photos_in(Path(settings.images), settings.pair)
        photos = without_results(photos.without_masks_in(Path(settings.masks)) if settings.masks else photos)
    else:
        photos = _validation_images(settings, trained, own)
    given = settings.value_range or (settings.dataset or {}).get("value_range")
    if value_range := checked_range(given or own.get("value_range")):
        photos = replace(photos, value_range=value_range)
    if problems := photo_problems(photos, "images=" if settings.images else "dataset.root=", needs_depth=bool(given)):
        if settings.images or settings.dataset or given:
            raise InpaintlabError(problems[0])
        logging.getLogger(__name__).warning(problems[0])  # A run's own test can always be repeated.
    return photos


def _validation_images(settings: Evaluate, trained: RunFolder | None, own: Component) -> Listing:
    if not (settings.dataset or own):
        raise InpaintlabError("Name the originals with either images=DIR or dataset=NAME")
    is_torch = target_of(settings.dataset or own) == TORCH_DATASETS
    stored = own | {"train": None} if is_torch else own  # Only its validation side is built.
    dataset = settings.dataset or admit(stored, settings.allow_class, f"The dataset of {settings.checkpoint}")
    if is_torch:
        return build_dataset(dataset).val
    changed = [key for key in differences(own, dataset) if key not in ("resolution", "value_range")] if trained else []
    if changed and not {"_target_", "root"} & set(changed):
        raise InpaintlabError(
            f"This run split the dataset with dataset.{changed[0]}={own.get(changed[0])}. "
            "Another split would score it on its own training images."
        )
    if (
        trained
        and (trained.path / "split.json").exists()
        and set(differences(own, dataset)) <= {"root", "val_list", "train_list", "value_range"}
    ):
        recorded = RecordedSplit(trained.path)
        if dataset.get("root") != own.get("root"):  # The run's dataset has moved, or this is another.
            split = build_dataset(dataset)
            with suppress(InpaintlabError):  # It may have no training side.
                split = recorded.find(split, inputs.root_of(dataset)) or split
            return split.val
        if (images := _recorded_validation(recorded, dataset)) is not None:
            return images
        if not settings.dataset:
            raise InpaintlabError(
                f"{own.get('root', 'The dataset')} no longer holds all the validation images of {trained.path}. "
                "Name the originals with images=DIR, or with dataset=NAME and dataset.root=DIR."
            )
    return build_dataset(dataset).val


def _recorded_validation(recorded: RecordedSplit, dataset: Component) -> Listing | None:
    """Find the validation images that a run recorded. Today's rules may split its folder in another way."""
    folders = [inputs.root_of(dataset)]
    with suppress(InpaintlabError):
        images = build_dataset(dataset).val
        file_digests(images, thorough=True)
        if recorded.holds("val", images):
            return images
        folders.insert(0, images.folder)
    earlier = Path(recorded.record["val"].get("folder", "/"))
    if folders[-1] and earlier.is_relative_to(folders[-1]):
        folders.insert(0, earlier)
    return recorded.find_validation([folder for folder in folders if folder])


def build_cases(settings: Evaluate, originals: Listing, trained: RunFolder | None, size: Size | None) -> Cases:
    protocol = settings.protocol
    sets: dict[str, Sampler] = {}
    if settings.masks:
        written = written_mask_sets(Path(settings.masks))
        files = list_images(written[0] if len(written) == 1 else Path(settings.masks), masks=True)
        partners = Partners(files, "mask", settings.pair, originals, settings.merge)
        sets["given"] = GivenMasks(partners, MaskRule.of(settings.hole, settings.labels))
    else:
        if protocol.own_masks == "of the run" and trained and not (settings.images or settings.dataset):
            own = admit(settings_of(trained).protocol.own_masks, settings.allow_class, trained.config)
            protocol = protocol.model_copy(update={"own_masks": own})
        sets = mask_sets(protocol, originals)
    clean = Partners(list_images(Path(settings.clean)), "clean photo", photos=originals) if settings.clean else None
    cases = Cases(originals.sample(settings.max_images), sets, size, protocol.seed, clean=clean)
    key = "hole=white or hole=black" if settings.masks else hole_setting(sets.values())
    if not settings.allow_large_holes and (problems := inverted_masks(sets.values(), key)):
        raise InpaintlabError(problems[0])
    return cases.keeping_every_hole(settings.image_size)


def mask_files(cases: Cases) -> list[Listing]:
    """The sets of mask files that the cases read."""
    regimes = [regime for masks in cases.mask_sets.values() for regime in regimes_of(masks)]
    drawn = [regime.files for regime in regimes if isinstance(regime, MaskFolder)]
    return drawn + [regime.partners.files for regime in regimes if isinstance(regime, GivenMasks)]
