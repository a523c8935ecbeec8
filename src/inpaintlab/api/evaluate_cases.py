"""The images and masks that an evaluation's settings stand for."""

from contextlib import suppress
from pathlib import Path

from inpaintlab.api import inputs
from inpaintlab.api.scoring import hole_setting, inverted_masks
from inpaintlab.config.builders import TORCH_DATASETS, build_dataset
from inpaintlab.config.mask_sets import mask_sets
from inpaintlab.config.resolve import Settings
from inpaintlab.config.schema import Evaluate
from inpaintlab.config.settings import MASK_FOLDERS
from inpaintlab.data.recorded import RecordedSplit
from inpaintlab.data.splits import photos_in
from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.cases import Cases, GivenMasks
from inpaintlab.images.contents import file_digests
from inpaintlab.images.listing import Listing, list_images
from inpaintlab.images.mask_rule import MaskRule
from inpaintlab.images.pairing import Partners
from inpaintlab.images.sizes import Size
from inpaintlab.inference.trust import require_trusted
from inpaintlab.masks import Sampler
from inpaintlab.storage.records import differences
from inpaintlab.storage.run_folder import RunFolder


def find_originals(settings: Evaluate, trained: RunFolder | None) -> Listing:
    if settings.images:
        photos = photos_in(Path(settings.images), settings.pair)
        return photos.without_masks_in(Path(settings.masks)) if settings.masks else photos
    own = trained.settings()["dataset"] if trained else {}
    dataset = settings.dataset or own
    if dataset.get("_target_") == TORCH_DATASETS:
        if not settings.dataset:
            built = dataset | {"train": None}
            require_trusted(built, settings.allow_class, f"The dataset of {settings.checkpoint}", [TORCH_DATASETS])
        return build_dataset(dataset).val
    if not dataset or not (settings.dataset or inputs.is_own_dataset(dataset)):
        raise InpaintlabError("Name the originals with either images=DIR or dataset=NAME")
    changed = [key for key in differences(own, dataset) if key != "resolution"] if trained else []
    if changed and not {"_target_", "root"} & set(changed):
        raise InpaintlabError(
            f"This run split the dataset with dataset.{changed[0]}={own.get(changed[0])}. "
            "Another split would score it on its own training images."
        )
    if (
        trained
        and (trained.path / "split.json").exists()
        and set(differences(own, dataset)) <= {"root", "val_list", "train_list"}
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


def _recorded_validation(recorded: RecordedSplit, dataset: Settings) -> Listing | None:
    """Today's rules may split the same folder in another way, so what they give is only the first place to look."""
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
        partners = Partners(list_images(Path(settings.masks), masks=True), "mask", settings.pair, originals)
        sets["given"] = GivenMasks(partners, MaskRule.of(settings.hole, settings.labels))
    else:
        if protocol.own_masks == "of the run" and trained and not (settings.images or settings.dataset):
            own = trained.settings()["protocol"].get("own_masks")
            if own == "of the dataset" or (own and own["_target_"] in MASK_FOLDERS and inputs.is_flat(own)):
                protocol = protocol.model_copy(update={"own_masks": own})
        sets = mask_sets(protocol, originals)
    cases = Cases(originals.sample(settings.max_images), sets, size, protocol.seed)
    key = "hole=white or hole=black" if settings.masks else hole_setting(sets.values())
    if not settings.allow_large_holes and (problems := inverted_masks(sets.values(), key)):
        raise InpaintlabError(problems[0])
    return cases.keeping_every_hole(settings.image_size)
