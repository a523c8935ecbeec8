"""What would spoil a run late or silently, found before its first step."""

import logging
from collections.abc import Sequence

from filelock import FileLock
from joblib import Parallel, delayed

from inpaintlab.api.inputs import mask_digests
from inpaintlab.api.scoring import hole_setting, inverted_masks
from inpaintlab.config.builders import build, mask_sampler
from inpaintlab.config.schema import Train
from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.cases import Cases
from inpaintlab.images.contents import contents_id
from inpaintlab.metrics import names
from inpaintlab.metrics.distribution import why_unavailable
from inpaintlab.storage.records import abridge, cache_folder, digest
from inpaintlab.training.schedules import require_learning

log = logging.getLogger(__name__)

INCEPTION_FEATURES = 2048
READERS = 8


def require_learning_from(step: int, settings: Train) -> None:
    if settings.schedule:
        require_learning(build(settings.schedule, "schedule"), range(step, settings.steps))


def monitor_problems(settings: Train, images: int) -> list[str]:
    images = min(images, settings.val_images or images)
    if settings.monitor not in names.DISTRIBUTION:
        return []
    reason = why_unavailable(settings.monitor, images, INCEPTION_FEATURES)
    advice = "so it could not choose best.ckpt. Choose another monitor, or validate on more images (val_images)."
    return [f"monitor={settings.monitor} is not available on {images:,} images ({reason}), {advice}"] if reason else []


def polarity_problems(settings: Train, test: Cases) -> list[str]:
    if settings.allow_large_holes:
        return []
    training = inverted_masks([mask_sampler(settings.mask)], "mask.hole")
    return training or inverted_masks(test.mask_sets.values(), hole_setting(test.mask_sets.values()))


def refuse(problems: Sequence[str], has_begun: bool) -> None:
    """A run that has begun is not thrown away for these."""
    if problems and not has_begun:
        raise InpaintlabError("\n".join(problems))
    for problem in problems:
        log.warning(problem)


def require_readable(test: Cases, settings: Train) -> None:
    """Reads all that the test at the end will read. The cache remembers a test that has passed."""
    masks = {key: value for key, value in mask_digests(settings.model_dump()).items() if key != "mask"}
    files = [contents_id(test.images), masks]
    passed = cache_folder("readable") / digest([files, settings.image_size, settings.protocol.model_dump()])

    def problem(index: int) -> str | None:
        try:
            test[[index]]
        except InpaintlabError as error:
            return str(error)
        return None

    with FileLock(passed.with_suffix(".lock")):
        if passed.exists():
            return
        test[[0]]  # What fails for every image, such as a band that cannot be met, fails once.
        found = Parallel(READERS, prefer="threads")(map(delayed(problem), range(1, len(test.images))))
        if problems := [f"\n  {message}" for message in dict.fromkeys(found) if message]:
            raise InpaintlabError(
                f"The test at the end would fail on {len(problems):,} files:{abridge(problems)}\n"
                "Repair or remove them. A run that has begun then goes on with allow_changed_data=true."
            )
        passed.touch()
