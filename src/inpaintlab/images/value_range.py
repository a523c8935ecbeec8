"""The range of values that stands for black to white in photos of more than 8 bits, such as scans and depth maps."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.depth import WHITE, rescaled

ValueRange = Sequence[int] | None  # In the numbers that the files store.
NARROW = WHITE // 4


def checked_range(bounds: ValueRange) -> ValueRange:
    if bounds is not None and not (
        isinstance(bounds, (list, tuple))
        and len(bounds) == 2
        and all(isinstance(bound, (int, np.integer)) for bound in bounds)
        and 0 <= bounds[0] < bounds[1] <= WHITE
    ):
        raise InpaintlabError(f"value_range is [low,high], two rising whole numbers from 0 to {WHITE}, not {bounds}")
    return bounds and [int(bound) for bound in bounds]


def stretched(values: NDArray, bits: int, bounds: Sequence[int]) -> NDArray[np.float32]:
    """Map the range to [0, 1]. `values` use all 16 bits, and came from a file with `bits`."""
    stored, (low, high) = rescaled(values, WHITE, 2**bits - 1), bounds
    if stored.size and not low <= stored.min() <= stored.max() <= high:
        raise ValueError(f"its values run from {stored.min()} to {stored.max()}, outside value_range=[{low},{high}]")
    return (stored - low).astype(np.float32) / np.float32(high - low)


def unstretched(shares: NDArray, bits: int, bounds: Sequence[int]) -> NDArray[np.uint16]:
    return rescaled(np.rint(bounds[0] + shares * (bounds[1] - bounds[0])).astype(np.uint16), 2**bits - 1, WHITE)


def narrow_range(colours: Sequence[NDArray], bits: int) -> str | None:
    """Return advice if these deep pixels span so little of their depth that a model would see one flat shade."""
    extremes = np.array([min(each.min() for each in colours), max(each.max() for each in colours)])
    if not 0 < extremes[1] - extremes[0] <= NARROW:
        return None
    low, high = rescaled(extremes, WHITE, 2**bits - 1)
    return (
        f"values run only from {low} to {high}, of {2**bits - 1}. Name the values that stand for black and white, "
        f"as in value_range=[{low},{high}] (--value-range {low},{high}), or [0,{2**bits - 1}] to take them as they are."
    )
