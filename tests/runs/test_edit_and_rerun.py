"""Editing a plug-in and running it again: old weights never meet new code, and neither version is lost."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import QUICK, Command, box_mask, cli, contents_of, logged_step, picture, psnr_rows, read_json, save

PARTS = """
import os
import time

import numpy as np
import torch
from torch import nn

from inpaintlab.contracts import LossTerm
from my_layers import activation


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1)

    def forward(self, masked, mask):
        time.sleep(float(os.environ.get("NAP_SECONDS", 0)) * self.training)
        output = self.last(activation(self.first(torch.cat([masked, mask], 1))))
        return output[:, :3], {"edge": output[:, 3:]}


class Error(LossTerm):
    def forward(self, pair):
        return +(pair.output - pair.target).abs().mean() + pair.extras["edge"].square().mean()


class Stripe:
    def __call__(self, height, width, rng):
        return np.broadcast_to(np.arange(width) < 9, (height, width)).copy()
"""
PLUGGED = [
    *("model._target_=my_parts.Net", "~model.trouble", "mask=center", "mask._target_=my_parts.Stripe"),
    *("losses.l1._target_=my_parts.Error", "~losses.l1.all_stages"),
]


def from_this_folder():
    sys.path.insert(0, ".")
    sys.dont_write_bytecode = True


def from_the_stored_copy():
    sys.path.insert(0, str(next(Path("run/source").iterdir())))


def command(*words, **options):
    return cli(*words, **{"setup": from_this_folder} | options)


@pytest.fixture
def train(tiny):
    Path("my_parts.py").write_text(PARTS)
    Path("my_layers.py").write_text("import torch\n\nactivation = torch.relu\n")
    return [*tiny, *QUICK, *PLUGGED]


def edit(name, old, new):
    assert old in Path(name).read_text()
    Path(name).write_text(Path(name).read_text().replace(old, new))


def cells():
    return sorted(path.parent for path in Path("runs").glob("*/status.json"))


def test_old_weights_do_not_run_through_edited_code(train):
    command(*train, "run_dir=run").succeeded()
    save(picture(), Path("photo.png")), save(box_mask(), Path("mask.png"))
    allowed = "--allow-class", "my_parts.Net"
    uses = [
        ["evaluate", "checkpoint=run", "allow_class=[my_parts.Net,my_parts.Stripe]", "output=out"],
        ["evaluate", "checkpoint=run/checkpoints/best.ckpt", "allow_class=[my_parts.Net,my_parts.Stripe]"],
        ["predict", "run", "photo.png", "mask.png", "-o", "filled.png", *allowed],
        ["export", "run", "-o", "model.onnx", *allowed],
        [*train, "init_from=run", "run_dir=tuned"],
    ]
    edit("my_layers.py", "relu", "tanh")
    (copy,) = Path("run/source").iterdir()
    for words in uses:
        command(*words).refused("my_parts.Net", "computes something else", copy)
    assert not Path("filled.png").exists() and not Path("model.onnx").exists()

    command(*uses[0], setup=from_the_stored_copy).succeeded()
    assert read_json("out/results.json")["metrics"] == read_json("run/results.json")["metrics"]
    edit("my_layers.py", "torch.tanh", "lambda hidden: hidden.clamp(min=0)")  # Other source, and the first function.
    command(*uses[2]).succeeded()


@pytest.mark.parametrize(
    ("file", "old", "new", "component"),
    [
        ("my_layers.py", "relu", "tanh", "model (my_parts.Net)"),
        ("my_parts.py", "return +", "return -", "losses.l1 (my_parts.Error)"),
        ("my_parts.py", "< 9", "< 10", "mask (my_parts.Stripe)"),
    ],
)
def test_edited_code_gets_a_new_folder_and_its_own_row(train, file, old, new, component):
    command(*train).succeeded()
    (first,) = cells()
    before = contents_of(first)
    edit(file, old, new)
    for steps in (2, 3):
        command(*train, f"run_dir={first}", f"steps={steps}").refused(component, "edited", "restart=true")
    assert "Starting" in command(*train).succeeded().output
    assert len(cells()) == 2 and contents_of(first) == before
    assert {old in path.read_text() for path in Path("runs").glob(f"*/source/*/{file}")} == {True, False}
    cli("report", "runs", "-o", "out").succeeded()
    assert [row["seeds"] for row in psnr_rows("out").values()] == ["1", "1"]

    edit(file, new, old)
    assert f"{first.resolve()} is finished" in command(*train).succeeded().output


def test_an_unrelated_edit_is_the_same_run_and_its_seeds_share_a_row(train):
    command(*train).succeeded()
    edit("my_parts.py", "class Error", "def unrelated():\n    return 1\n\n\n# Mine\nclass Error")
    output = command(*train, "-m", "seed=0,1", "steps=3").succeeded().output
    assert (output.count("Resuming"), output.count("Starting")) == (1, 1)
    cli("report", "runs", "-o", "out").succeeded()
    assert [row["seeds"] for row in psnr_rows("out").values()] == ["2"]


def test_allow_changed_code_goes_on_and_never_rescores_a_finished_run(train):
    command(*train, "run_dir=run").succeeded()
    before = contents_of("run")
    edit("my_layers.py", "relu", "tanh")
    assert "is finished" in command(*train, "run_dir=run", "allow_changed_code=true").succeeded().output
    command(*train, "run_dir=run", "allow_changed_code=true", "test_images=2").refused("computes something else")
    assert contents_of("run") == before
    command(*train, "run_dir=run", "allow_changed_code=true", "steps=4").succeeded()
    assert "of model until step 2" in read_json("run/identity.json")["history"][0]
    assert len(list(Path("run/source").iterdir())) == 2


def test_a_queued_cell_runs_the_code_that_it_was_planned_with(train):
    command(*train, "seed=1", "run_dir=expected").succeeded()
    sweep = Command(*train, "-m", "seed=0,1", env={"NAP_SECONDS": "0.3"}, setup=from_this_folder)
    sweep.wait_until(lambda: list(Path("runs").glob("*/status.json")))
    edit("my_layers.py", "relu", "tanh")
    Path("my_parts.py").write_text("half of an edi")
    assert not any(logged_step(run) for run in Path("runs").glob("*seed1*"))
    sweep.finish().succeeded()
    assert (cells()[1] / "weights.safetensors").read_bytes() == Path("expected/weights.safetensors").read_bytes()


def test_a_run_records_the_commit_of_its_plug_ins(train):
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for words in (["init", "-q"], ["add", "my_parts.py"], ["commit", "-qm", "Add parts"]):
        subprocess.run([*git, *words], check=True, timeout=60)
    command(*train, "run_dir=run").succeeded()
    (start,) = read_json("run/provenance.json")["starts"]
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True, timeout=60).strip()
    assert start["plug_ins"]["my_parts.Net"]["commit"] == commit


def test_name_and_notes_are_shown_and_change_nothing_else(train):
    command(*train, "name=wider", "notes=a first try, <b>=1</b>").succeeded()
    (run,) = cells()
    assert all(word in cli("status", "runs").succeeded().output for word in ("wider", "a first try, <b>=1</b>"))
    weights = (run / "weights.safetensors").read_bytes()
    assert "is finished" in command(*train, "name=007").succeeded().output
    assert yaml.safe_load((run / "config.yaml").read_text())["name"] == "007"
    cli("report", "runs", "-o", "out").succeeded()
    assert list(psnr_rows("out")) == ["007"] and "a first try, &lt;b&gt;" in Path("out/report.html").read_text()
    assert cells() == [run] and (run / "weights.safetensors").read_bytes() == weights
