"""Imported once by the server that forks the tests' commands and their ranks."""

import gc
import os
import pickle

from inpaintlab.distributed import worker
from inpaintlab.launch.plan import Planner

take_over = worker._take_over


def join_the_command(spec, surroundings):
    """A command's own fork server would lie in its process group. A test's `setup` applies to the ranks too."""
    take_over(spec, surroundings)
    if command := os.environ.get("TEST_COMMAND"):
        group, setup = pickle.loads(bytes.fromhex(command))
        os.setpgid(0, group)
        if setup:
            setup()


worker._take_over = join_the_command
for model in ("mswtn", "ndmal", "lama"):  # So that each command finds the parsers' caches full.
    Planner("train").one([f"model={model}", "size=tiny", "run_dir=unused"])
gc.freeze()  # Or each command's collector would walk, and so copy, all that was imported.
