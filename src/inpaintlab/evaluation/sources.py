"""Filled images that come from no generator of ours."""

from pathlib import Path

import cv2
import numpy as np

from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.cases import Case, Cases
from inpaintlab.images.decoding import Pixels, read_photo, size_text
from inpaintlab.images.listing import Listing, list_images
from inpaintlab.images.pairing import Partners
from inpaintlab.storage.records import abridge

RADIUS = 3
LARGEST_BIHARMONIC = 512**2  # pixels of hole. Its solver needs more than linear time and memory.


def mean(case: Case) -> Pixels:
    known = case.image[~case.hole]
    colour = np.rint(known.mean(0) if len(known) else np.full(3, 128)).astype(np.uint8)
    return np.where(case.hole[..., None], colour, case.image)


# OpenCV reads a little of the hole at the frame's edge. Starting from the mean colour keeps that from
# being either a leak or a black smear.
def telea(case: Case) -> Pixels:
    return cv2.inpaint(mean(case), case.hole.view(np.uint8), RADIUS, cv2.INPAINT_TELEA)


def navier_stokes(case: Case) -> Pixels:
    return cv2.inpaint(mean(case), case.hole.view(np.uint8), RADIUS, cv2.INPAINT_NS)


def biharmonic(case: Case) -> Pixels:
    """scikit-image's fill, which continues the slopes around the hole as well as the colours."""
    from skimage.restoration import inpaint_biharmonic

    if (size := np.count_nonzero(case.hole)) > LARGEST_BIHARMONIC:
        raise InpaintlabError(
            f"The hole in {case.path} has {size:,} pixels, and baseline=biharmonic takes up to {LARGEST_BIHARMONIC:,}. "
            "Set a smaller image_size."
        )
    if case.hole.all():
        return mean(case)
    return np.rint(255 * inpaint_biharmonic(mean(case) / 255, case.hole, channel_axis=-1)).astype(np.uint8)


BASELINES = {"biharmonic": biharmonic, "telea": telea, "navier_stokes": navier_stokes, "mean": mean}


class Predictions:
    """Another model's outputs, named like the images. With several mask sets, each has its subfolder."""

    def __init__(self, folder: Path, cases: Cases, originals: Listing) -> None:
        """The cases' images may be a sample of all the `originals`."""
        self.partners, scored = {}, set(cases.images.names())
        self.value_range = originals.value_range
        for mask_set in cases.mask_sets:
            if len(cases.mask_sets) > 1 and not (folder / mask_set).is_dir():
                raise InpaintlabError(
                    f"This protocol needs one subfolder of {folder} for each of {', '.join(cases.mask_sets)}"
                )
            files = list_images(folder / mask_set if (folder / mask_set).is_dir() else folder)
            partners = self.partners[mask_set] = Partners(files, "prediction", photos=originals)
            used, missing = set(), []
            for photo in originals.names():
                for name in cases.names_of(mask_set, photo, originals.folder / photo):
                    found = partners.candidates(name, originals.folder / photo)
                    used.update(found)
                    missing += [name] if photo in scored and not found else []
            if missing:
                raise InpaintlabError(
                    f"{files.folder} has no prediction for {len(missing):,} images: {abridge(missing)}"
                )
            if stray := [name for name in files.names() if files.folder / name not in used]:
                raise InpaintlabError(f"{len(stray):,} predictions in {files.folder} match no image: {abridge(stray)}")

    def __call__(self, case: Case) -> Pixels:
        path = self.partners[case.mask_set].only(case.name, case.path)
        filled = np.asarray(read_photo(path, value_range=self.value_range))
        if filled.shape != case.image.shape:
            raise InpaintlabError(
                f"{path} is {size_text(filled.shape)}, but {case.path} is scored at {size_text(case.image.shape)}. "
                "Predictions are never resized; image_size sets the size of the originals."
            )
        return filled
