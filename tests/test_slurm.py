"""A study through a real SLURM. See slurm.sh for what it needs."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from support import PLUGINS, ROOT, Command, assert_same_run, cli, read_json

pytestmark = pytest.mark.slow


@pytest.fixture
def slurm(monkeypatch):
    with tempfile.TemporaryDirectory() as folder, Path("slurm.log").open("w") as log:
        daemons = subprocess.Popen(["bash", ROOT / "tests/slurm.sh", folder], stdout=log, stderr=log)
        monkeypatch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        try:
            time.sleep(3)
            assert subprocess.check_output(["srun", "echo", "up"], timeout=60) == b"up\n"
            yield
        finally:
            daemons.terminate()
            daemons.wait(60)


def test_a_job_that_hits_its_time_limit_requeues_and_finishes(slurm, tiny):
    """The cells nap through each step, so that they outlast a two-minute limit on any machine."""
    Path("study.yaml").write_text(json.dumps({"question": "?", "grids": [{"sweep": ["devices=1,2"]}]}))
    cells = [*tiny[1:], "--config-dir", PLUGINS, "model=troublesome", "model.trouble=slow", "steps=250"]
    limits = "cluster=slurm", "hydra.launcher.timeout_min=2", "hydra.launcher.signal_delay_s=20"
    study = Command("study", ".", *cells, *limits, "devices=2", "seed=0,1", "run_dir=out")
    study.finish(1200).succeeded()
    runs = sorted(Path("out").glob("troublesome-*"))
    assert len(runs) == 2 and Path("out/report/report.html").exists()
    assert all(len(read_json(run / "provenance.json")["starts"]) > 1 for run in runs)
    cli("train", *cells, "model.trouble=none", "devices=2", "run_dir=unbroken").succeeded()
    assert_same_run(runs[0], "unbroken")


def test_srun_starts_one_rank_for_each_task(slurm, tiny):
    subprocess.run(
        ["srun", "--ntasks=2", sys.executable, "-m", "inpaintlab", *tiny, "run_dir=srun"],
        check=True,
        timeout=300,
    )
    cli(*tiny, "devices=2", "run_dir=local").succeeded()
    assert_same_run("srun", "local")
