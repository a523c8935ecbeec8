"""The images that a model was trained on, and how many of them are among those that it is scored on."""

from dataclasses import dataclass, field

import numpy as np

from inpaintlab.data.prepare_log import origins
from inpaintlab.data.torch_dataset import Items
from inpaintlab.images.contents import UNREADABLE, Digests, among, digest_of, file_digests
from inpaintlab.images.listing import Listing


@dataclass(frozen=True)
class TrainingImages:
    """All that a model has been trained on, in this run and in those that it started from.

    A file is known by its bytes, and by those of the file that `prepare` made it from. A Dataset's item is known only
    by its pixels, which any transform changes. So a match with an item counts, and no match proves nothing.
    """

    digests: Digests
    complete: bool  # False if some of that is not known.
    pixels: Digests = field(default_factory=lambda: np.zeros(0, np.uint64))

    @staticmethod
    def unknown() -> "TrainingImages":
        return TrainingImages(np.zeros(0, np.uint64), False)

    @staticmethod
    def of(images: Listing) -> "TrainingImages":
        if isinstance(images, Items):
            return TrainingImages(file_digests(images), False, images.source.digests[1, images.rows])
        digests, is_complete = _known_by(images)
        return TrainingImages(np.concatenate(digests), is_complete)

    def __or__(self, other: "TrainingImages") -> "TrainingImages":
        digests, pixels = _union(self.digests, other.digests), _union(self.pixels, other.pixels)
        return TrainingImages(digests, self.complete and other.complete, pixels)

    def count_among(self, images: Listing) -> tuple[int, bool]:
        """Return how many of the images are known to have been trained on, and whether that is all of them."""
        digests, is_complete = _known_by(images, thorough=True)
        found = np.any([among(each, self.digests) for each in digests], axis=0)
        for index in np.flatnonzero(~found).tolist() if len(self.pixels) else ():
            found[index] = np.uint64(digest_of(images.photo(index).tobytes())) in self.pixels
        return int(found.sum()), bool(found.all()) or (self.complete and is_complete)


def _known_by(images: Listing, thorough: bool = False) -> tuple[list[Digests], bool]:
    """Return the images' digests and those of their sources, and whether these tell all."""
    own, sources = file_digests(images, thorough), origins(images)
    if sources is None:
        return [own], not isinstance(images, Items)
    return [own, sources], UNREADABLE not in sources


def _union(first: Digests, second: Digests) -> Digests:
    ordered = np.sort(np.concatenate([first, second]))
    return ordered[np.diff(ordered, prepend=np.uint64(0)) > 0]
