"""The built wheel, installed apart from the checkout. It borrows this environment's dependencies."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import ROOT, box_mask, save

SCRIPT = """
import sys, inpaintlab.conf
from inpaintlab.cli import main
assert "installed" in inpaintlab.__file__ and "installed" in inpaintlab.conf.__file__
train = sys.argv[1:]
evaluate, report = "evaluate checkpoint=run output=scores", "report run -o report --paper mswtn_table1"
smoke, study = "train experiment=smoke", "study demo --dry-run"
for command in (train, evaluate.split(), report.split(), smoke.split(), study.split()):
    assert main(command) == 0
assert main(["predict", "run", train[-2].partition("=")[2] + "/val", "mask.png", "-o", "filled"]) == 0
"""


def test_the_wheel_is_complete_and_trains_evaluates_and_predicts(tiny):
    for name in ("src", "conf", "experiments"):
        shutil.copytree(ROOT / name, Path("source", name), ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "source")
    expected = {path.relative_to("source/src") for path in Path("source/src").rglob("*.*")}
    expected |= {"inpaintlab" / path.relative_to("source") for path in Path("source/conf").rglob("*.*")}
    expected |= {"inpaintlab" / path.relative_to("source") for path in Path("source").glob("experiments/*/study.yaml")}
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "./source"], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", "installed", *Path().glob("*.whl")], check=True)
    assert [path for path in expected if not Path("installed", path).exists()] == []

    save(box_mask(), Path("mask.png"))
    environment = os.environ | {"PYTHONPATH": str(Path("installed").resolve())}
    subprocess.run([sys.executable, "-c", SCRIPT, *tiny, "run_dir=run"], env=environment, check=True)
    assert len(list(Path("filled").iterdir())) == 7 and Path("report/report.html").exists()
