"""The script that carries out all that needs a GPU."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from support import PLUGINS, ROOT, read_json

SCRIPT = ROOT / "benchmarks/gpu_session.py"
FAIL, PRINT, HANG = ["-c", "raise SystemExit(1)"], ["-c", "print(6 * 7)"], ["-c", "import time; time.sleep(600)"]


@pytest.mark.parametrize(
    ("commands", "first_that_works", "seconds", "outcome"),
    [
        ([FAIL, PRINT], False, 60, "failed"),
        ([FAIL, PRINT, FAIL], True, 60, "ok"),
        ([HANG, PRINT], True, 0, "timed out"),
    ],
)
def test_how_a_step_ends(commands, first_that_works, seconds, outcome):
    script = runpy.run_path(str(SCRIPT))
    with Path("log").open("w") as log:
        assert script["run_step"](script["Step"]("", commands, first_that_works), Path(), log, seconds) == outcome
    assert ("42" in Path("log").read_text()) == (outcome == "ok")


@pytest.mark.slow
def test_every_step_runs_at_tiny_size_on_a_cpu(photos):
    command = sys.executable, SCRIPT, photos, "out", "--tiny", "--cells-per-gpu", "2"
    subprocess.run([*command, "--config-dir", PLUGINS, "--peer", "ndmal=net"], timeout=1800)
    summary = read_json("out/summary.json")
    assert len(summary["steps"]) == 12
    assert not [name for name, step in summary["steps"].items() if step["outcome"] != "ok"]
    assert summary["times_as_fast_as_the_peer"]["ndmal-peer-net"] > 0 and summary["images_per_second"]["runs/fast"] > 0
    for name in ("runs/paper/weights.safetensors", "filled/photo.png", "report/report.html"):
        assert Path("out", name).exists()
