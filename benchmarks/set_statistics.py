"""Time and memory of FID, KID and the IDS scores at the size of Places365, on made-up features."""

import resource
import time

import numpy as np

from inpaintlab.distributed.process import set_up_process
from inpaintlab.metrics.distribution import compare_sets

PAIRS, DIMENSIONS, FACTORS = 36_500, 2_048, 256

set_up_process()
rng = np.random.default_rng(0)
mixing = rng.standard_normal((FACTORS, DIMENSIONS), np.float32) / FACTORS**0.5


def draw() -> np.ndarray:
    """Correlated and, like pooled ReLU outputs, not negative."""
    shared = rng.standard_normal((PAIRS, FACTORS), np.float32) @ mixing
    return 0.3 * np.abs(shared + 0.5 * rng.standard_normal((PAIRS, DIMENSIONS), np.float32))


real = draw()
filled = 0.8 * real + 0.2 * draw() + 0.004 * rng.standard_normal(DIMENSIONS, np.float32)
for names in (["fid"], ["kid"], ["p_ids", "u_ids"]):
    start = time.perf_counter()
    values = compare_sets(real, filled, names)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{values}: {time.perf_counter() - start:.1f} s, peak so far {peak:.1f} GB", flush=True)
