"""Time and memory to fill two small, distant holes in a 6000×4000 photo: python benchmarks/large_photo.py RUN"""

import resource
import sys
import time

from PIL import Image

import inpaintlab

inpainter = inpaintlab.load(sys.argv[1])
photo, mask = Image.effect_noise((6000, 4000), 40).convert("RGB"), Image.new("L", (6000, 4000))
mask.paste(255, (300, 300, 400, 380))
mask.paste(255, (5400, 3500, 5550, 3700))
start = time.perf_counter()
inpainter(photo, mask)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
print(f"{time.perf_counter() - start:.2f} s, the process's peak {peak:.2f} GB")
