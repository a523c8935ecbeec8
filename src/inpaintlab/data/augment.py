"""albumentations' transforms, seeded for each sample."""

import os
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inpaintlab.errors import InpaintlabError, naming
from inpaintlab.randomness import seeded

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # Otherwise the import calls home.
import albumentations

Arrays = dict[str, NDArray]  # "image", "mask" if the image has its own, and any further maps.
FIELD = "field_"  # Begins the key of a further map.


def transformed(pipeline: Any, arrays: Arrays) -> Arrays:
    """Apply a pipeline. Further maps are moved as the mask is, and keep their values."""
    if maps := {key: "mask" for key in arrays if key.startswith(FIELD)}:
        pipeline.add_targets(maps)
    return pipeline(**arrays)


def crop_and_flip(height: int, width: int, flip: bool) -> Any:
    transforms = albumentations.RandomCrop(height, width), albumentations.HorizontalFlip(p=0.5 if flip else 0.0)
    return albumentations.Compose(list(transforms))


class Augmenter:
    """The `augment` group's pipeline."""

    def __init__(self, transforms: Sequence[Any]) -> None:
        for transform in transforms:
            if not isinstance(transform, (albumentations.BasicTransform, albumentations.BaseCompose)):
                raise InpaintlabError(f"augment takes albumentations' transforms, not a {type(transform).__name__}")
        self.pipeline = albumentations.Compose(list(transforms))

    def __call__(self, arrays: Arrays, draws: Sequence[int]) -> Arrays:
        with seeded(draws), naming("augment"):  # Users' own transforms often draw from the global generators.
            self.pipeline.set_random_seed(random.getrandbits(63))
            augmented = transformed(self.pipeline, arrays)
        image, shape = augmented["image"], arrays["image"].shape
        if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape != shape:
            raise InpaintlabError(
                f"augment must keep the image a uint8 array of shape {shape}, and made it {image.dtype} of shape "
                f"{tuple(image.shape)}. Leave resizing, Normalize and ToTensorV2 out."
            )
        return augmented
