"""Follows docs/extending.md from a folder outside the project."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, box_mask, cli, picture, read_csv, read_json, save

PAGE = (ROOT / "docs/extending.md").read_text()


def from_this_folder():
    sys.path.insert(0, ".")


def test_the_page_trains_evaluates_and_reloads_a_generator(monkeypatch):
    for name, content in re.findall(r"`([\w/]+\.(?:py|yaml))`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    commands = [
        shlex.split(line)[1:] for line in PAGE.replace("\\\n", "").splitlines() if line.startswith("inpaintlab ")
    ]
    assert [command[0] for command in commands] == ["train", "evaluate"]
    for command in commands:
        cli(*command, setup=from_this_folder).succeeded()
    assert read_csv("runs/mine/metrics.csv")[-1]["loss/hole"]
    assert read_json("runs/mine-scores/results.json")["metrics"] == read_json("runs/mine/results.json")["metrics"]

    monkeypatch.syspath_prepend(".")
    variables = {}
    exec(re.search(r"```python\n(import inpaintlab\n.*?)```", PAGE, re.DOTALL)[1], variables)
    assert not np.array_equal(variables["inpainter"](picture(), box_mask()), picture())
    files = save(picture(), Path("a.png")), save(box_mask(), Path("m.png"))
    cli("predict", "runs/mine", *files, "-o", "out", setup=from_this_folder).refused("--allow-class")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "No module named 'my_masks'"),
        ("import not_installed", "No module named 'not_installed'"),
        ("def (", "my_masks.py, line 1"),
        ("class Other: ...", "my_masks.Stripe'"),
    ],
)
def test_a_part_that_cannot_be_imported_says_why(tiny, source, cause):
    if source:
        Path("my_masks.py").write_text(source)
    cli(*tiny, "mask._target_=my_masks.Stripe", setup=from_this_folder).refused("Cannot build mask", cause)
