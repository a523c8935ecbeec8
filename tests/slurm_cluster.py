"""A real SLURM with two nodes. See slurm.sh for what it needs."""

import os
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from support import ROOT


@contextmanager
def slurm_cluster(*settings):
    """`settings` are further lines of slurm.conf. The daemons write to slurm.log."""
    with tempfile.TemporaryDirectory() as folder, Path("slurm.log").open("w") as log:
        daemons = subprocess.Popen(["bash", ROOT / "tests/slurm.sh", folder, *settings], stdout=log, stderr=log)
        try:
            with mock.patch.dict(os.environ, SLURM_CONF=f"{folder}/slurm.conf"):
                time.sleep(3)
                assert subprocess.check_output(["srun", "--nodes=2", "echo", "up"], timeout=60) == b"up\nup\n"
                yield
        finally:
            daemons.terminate()
            daemons.wait(60)
