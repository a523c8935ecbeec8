"""The further fields of a torch Dataset's items, such as edges or segments, on their way to the training step."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.utils.data import default_collate

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.decoding import size_text, upright

SMALLEST_MAP = 16  # An array with two sides this long is taken for a map of the image.


class Map(NamedTuple):
    """A field with a value for each pixel. It is held as (H, W, C) floats, which every transform takes."""

    values: NDArray[np.float32]
    dtype: np.dtype

    def resized(self, height: int, width: int) -> NDArray[np.float32]:
        """Floats are averaged. Whole numbers may be labels, so they take the nearest."""
        method = cv2.INTER_AREA if self.dtype.kind == "f" else cv2.INTER_NEAREST_EXACT
        return np.dstack(
            [cv2.resize(plane, (width, height), interpolation=method) for plane in self.values.transpose(2, 0, 1)]
        )

    def as_tensor(self, transformed: NDArray) -> torch.Tensor:
        return torch.from_numpy(np.atleast_3d(transformed).transpose(2, 0, 1).astype(self.dtype))


def find_maps(fields: Mapping[str, Any], shape: tuple[int, ...], item: object) -> dict[str, Map]:
    """Those fields that have the image's height and width. A map of another size could not follow the crop."""
    maps = {}
    for name, field in fields.items():
        if isinstance(field, (Image.Image, np.ndarray, torch.Tensor)):
            values = np.asarray(upright(field) if isinstance(field, Image.Image) else field)
            is_planar = (
                values.ndim == 3 and values.shape[1:] == shape and (torch.is_tensor(field) or values.shape[:2] != shape)
            )
            values = np.moveaxis(values, 0, 2) if is_planar else values
            if values.ndim in (2, 3) and values.shape[:2] == shape:
                maps[name] = Map(np.atleast_3d(values).astype(np.float32), values.dtype)
                if values.dtype.kind in "iu" and np.abs(maps[name].values).max() >= 2**24:
                    raise InpaintlabError(f"The field {name} of {item} has labels over the limit of {2**24 - 1:,}")
            elif isinstance(field, Image.Image) or sum(side >= SMALLEST_MAP for side in values.shape) > 1:
                raise InpaintlabError(
                    f"The field {name} of {item} has the shape {values.shape}, so it cannot follow the crop of an "
                    f"image that is {size_text(shape)}"
                )
    return maps


def collated(samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    try:
        return default_collate(list(samples))
    except (TypeError, KeyError, RuntimeError) as error:
        raise InpaintlabError(f"The further fields of the dataset's items do not form a batch: {error}") from error
