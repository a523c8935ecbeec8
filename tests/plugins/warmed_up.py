"""Imported once by the server that forks the tests' commands, so that each finds the parsers' caches full."""

import gc

from inpaintlab.config.sources import source_digests
from inpaintlab.launch.plan import Planner

for model in ("mswtn", "ndmal", "lama"):
    source_digests(Planner("train").one([f"model={model}", "size=tiny", "run_dir=unused"]).settings)
gc.freeze()  # Or each command's collector would walk, and so copy, all that was imported.
