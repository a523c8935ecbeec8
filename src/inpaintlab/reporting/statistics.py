"""Is a difference between two rows more than noise?"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit


@dataclass(frozen=True)
class Difference:
    mean: float
    margin: float | None  # Half the 95% interval; None where there is nothing to estimate it from.

    @property
    def is_noise(self) -> bool:
        return self.margin is None or abs(self.mean) <= self.margin


def compare(row: NDArray, baseline: NDArray) -> Difference:
    """Each is (seeds, images); a metric of whole sets has one column.

    Images are paired and seeds are not. The variance adds that of the images' mean difference and that of
    each side's mean over seeds, with Welch and Satterthwaite's degrees of freedom.
    """
    by_image = row.mean(0) - baseline.mean(0)
    samples = [sample for sample in (by_image, row.mean(1), baseline.mean(1)) if len(sample) > 1]
    if not samples:
        return Difference(float(by_image.mean()), None)
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    if not variances.sum():
        return Difference(float(by_image.mean()), 0.0)
    freedom = variances.sum() ** 2 / (variances**2 / [len(sample) - 1 for sample in samples]).sum()
    return Difference(float(by_image.mean()), float(stdtrit(freedom, 0.975) * np.sqrt(variances.sum())))
