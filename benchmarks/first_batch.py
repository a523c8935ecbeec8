"""Time and memory from the imports to the first batch: python benchmarks/first_batch.py PLACES_ROOT

Run it twice; the first run builds the index.
"""

import sys
import time

import psutil

from inpaintlab import build_mask_sampler
from inpaintlab.data.datasets import places365
from inpaintlab.data.recorded import describe_side
from inpaintlab.data.training_set import TrainingSet, draws

before, start = psutil.Process().memory_info(), time.perf_counter()
split = places365(sys.argv[1])
split.summary(), describe_side(split.train), describe_side(split.val)
samples = TrainingSet(split.train, build_mask_sampler("large"), 256, seed=0)
samples[next(draws(len(split.train), 0, 16, range(1)))]
print(f"{len(split.train) + len(split.val):,} files, first batch after {time.perf_counter() - start:.2f} s")

for index in range(0, len(split.train), 16):  # Touches every page of the index, as an epoch would.
    split.train.name(index)
after = psutil.Process().memory_info()
print(f"{(after.rss - before.rss) / 1e6:.0f} MB more, of which {(after.shared - before.shared) / 1e6:.0f} MB shared")
