"""Masks read from files."""

from pathlib import Path

import cv2
import numpy as np

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.holes import Hole, read_hole, resize_hole
from inpaintlab.images.layouts import IMAGES_FOLDERS
from inpaintlab.images.listing import Listing, list_images
from inpaintlab.images.mask_rule import Labels, MaskRule
from inpaintlab.images.pairing import NamePair, Partners


class MaskFolder:
    """Draws a file at random or, if `paired`, takes the one named like the image.

    `root` is a folder or a list. `hole` and `labels` are a `MaskRule`'s, and `pair` is a `NamePair`'s text.
    With `merge`, all of an image's masks make one hole.
    `within` lists the subfolders in which a published set keeps these masks; the first that exists is used.
    """

    def __init__(
        self,
        root: str,
        hole: str = "white",
        paired: bool = False,
        within: list[str] | None = None,
        labels: Labels = None,
        pair: str | None = None,
        merge: bool | None = None,
    ) -> None:
        self.rule = MaskRule.of(hole, labels)
        if (pair or merge) and not paired:
            key = "pair" if pair else "merge"
            raise InpaintlabError(f"mask.{key} says how masks are paired, so it needs mask.paired=true")
        folders = (Path(root, name) for name in within or [])
        source = next((folder for folder in folders if folder.is_dir()), Path(root))
        images = list_images(source, masks=True)
        self.files = NamePair(pair).masks(images) if pair else images.masks()
        self.paired, self.pair, self.merge = paired, pair, bool(merge)
        self._source, self._images = source, images

    def _draw_file(self, rng: np.random.Generator) -> Path:
        return self.files.path(int(rng.integers(len(self.files))))

    def __call__(self, height: int, width: int, rng: np.random.Generator) -> Hole:
        return resize_hole(read_hole(self._draw_file(rng), self.rule), height, width)

    def partners(self, split: str, photos: Listing | None = None) -> Partners:
        """The masks for one side of a split: its own subfolder where there is one."""
        folder = self._source / split
        has_its_own = split and split.lower() not in IMAGES_FOLDERS and folder.is_dir()
        return Partners(list_images(folder) if has_its_own else self._images, "mask", self.pair, photos, self.merge)


class NvidiaTrain(MaskFolder):
    """NVIDIA's thin disocclusion masks: thresholded at 0.6, grown by 9 to 49 px, rotated, cropped to 512."""

    def __call__(self, height: int, width: int, rng: np.random.Generator) -> Hole:
        thin = read_hole(self._draw_file(rng), self.rule, threshold=0.6).view(np.uint8)
        growth = int(rng.integers(9, 50))
        grown = cv2.dilate(thin, np.ones((growth, growth), np.uint8))
        side = min(512, *grown.shape)
        centre = [rng.uniform(side / 2, extent - side / 2) for extent in grown.shape[::-1]]
        transform = cv2.getRotationMatrix2D(centre, rng.uniform(0, 360), 1.0)
        transform[:, 2] += side / 2 - np.array(centre)
        crop = cv2.warpAffine(grown, transform, (side, side), flags=cv2.INTER_NEAREST)
        return resize_hole(crop > 0, height, width)
