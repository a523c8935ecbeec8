"""Follows docs/extending.md from a folder outside the project."""

import re
import signal
import tarfile
from pathlib import Path

import numpy as np
import pytest
from manual import commands_in, from_this_folder, write_files
from support import ROOT, assert_same_run, box_mask, cli, picture, psnr_rows, read_csv, read_json, save

PAGE = (ROOT / "docs/extending.md").read_text()
DATA_PAGE = (ROOT / "docs/data.md").read_text().partition("## A torch Dataset")[2].partition("\n## ")[0]


@pytest.fixture
def manuals_files(photos):
    write_files(PAGE + DATA_PAGE)
    save(picture(), Path("photo.jpg"))
    save(box_mask(), Path("mask.png"))
    for side in ("train", "val"):
        Path("shards", side).mkdir(parents=True)
        for number in range(2):
            with tarfile.open(f"shards/{side}/{number}.tar", "w") as shard:
                for path in sorted((photos / side).iterdir())[number::2]:
                    shard.add(path, path.name)


def test_a_whole_method_resumes_bit_for_bit_and_lands_in_a_table_with_ours(manuals_files):
    sweep, report = commands_in(PAGE)[-2:]
    cli(*sweep, setup=from_this_folder).succeeded()
    cli(*report).succeeded()
    rows = psnr_rows("runs/compared/report")
    assert {name.split()[0]: row["seeds"] for name, row in rows.items()} == dict.fromkeys(
        ["lama", "mswtn", "ndmal", "variational"], "2"
    )
    assert "SHARPNESS ↑" in Path("runs/compared/report/report.md").read_text()

    (unbroken,) = Path("runs/compared").glob("variational-*seed1-*")
    assert all(float(read_csv(unbroken / "metrics.csv")[1][f"loss/{term}"]) > 0 for term in ("kl", "matching", "r1"))
    one_cell = [word for word in sweep if word != "-m" and not word.startswith(("model=", "seed=", "run_dir="))]
    one_cell += ["model=variational", "seed=1", "run_dir=broken"]
    stop = "+callbacks.stop._target_=parts.SignalAt", "+callbacks.stop.step=3"
    assert cli(*one_cell, *stop, setup=from_this_folder).code == 128 + signal.SIGTERM
    assert read_json("broken/status.json")["step"] == 3
    cli(*one_cell, "workers=2", setup=from_this_folder).succeeded()
    assert_same_run(unbroken, "broken")

    scoring = (
        "evaluate",
        "-cd",
        "my_conf",
        "checkpoint=broken",
        "protocol=with_sharpness",
        "batch_size=3",
        "output=scores",
    )
    cli(*scoring, "allow_class=my_method.Variational", setup=from_this_folder).refused("my_data.TarShards")
    cli(*scoring, "allow_class=[my_method.Variational,my_data.TarShards]", setup=from_this_folder).succeeded()
    assert read_json("scores/results.json")["metrics"] == pytest.approx(read_json("broken/results.json")["metrics"])


def test_the_data_page_trains_on_tar_shards_for_two_epochs(manuals_files):
    (command,) = commands_in(DATA_PAGE)
    cli(*command, "run_dir=run", setup=from_this_folder).succeeded()
    assert read_json("run/status.json")["step"] == 3  # 2 × 11 images in batches of 8


def test_the_page_trains_evaluates_and_reloads_a_generator(manuals_files, monkeypatch):
    commands = commands_in(PAGE)[:3]
    assert [command[0] for command in commands] == ["train", "evaluate", "predict"]
    for command in commands:
        cli(*command, setup=from_this_folder).succeeded()
    cli(*commands_in(PAGE)[3], "run_dir=gan", setup=from_this_folder).succeeded()
    assert "my_gan.LeastSquares" in Path("gan/config.yaml").read_text()
    assert read_csv("runs/mine/metrics.csv")[-1]["loss/hole"]
    assert read_json("runs/mine-scores/results.json")["metrics"] == read_json("runs/mine/results.json")["metrics"]

    monkeypatch.syspath_prepend(".")
    variables = {}
    exec(re.search(r"```python\n(import inpaintlab\n.*?)```", PAGE, re.DOTALL)[1], variables)
    assert not np.array_equal(variables["inpainter"](picture(), box_mask()), picture())
    cli("predict", "runs/mine", "photo.jpg", "mask.png", "-o", "out", setup=from_this_folder).refused("--allow-class")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "No module named 'my_masks'. Install it, or put its folder on PYTHONPATH"),
        ("import not_installed", "No module named 'not_installed'"),
        ("def (", "my_masks.py, line 1"),
        ("class Other: ...", "my_masks.Stripe'"),
    ],
)
def test_a_part_that_cannot_be_imported_says_why(tiny, source, cause):
    if source:
        Path("my_masks.py").write_text(source)
    cli(*tiny, "mask._target_=my_masks.Stripe", setup=from_this_folder).refused("Cannot build mask", cause)
