"""Runs, a sweep and a two-stage study as format 1 left them, some stopped by SIGTERM. They are never rewritten."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support import (
    PLUGINS,
    QUICK,
    ROOT,
    TINY,
    box_mask,
    cli,
    picture,
    psnr_rows,
    read_csv,
    read_json,
    save,
    write_photos,
)

STORED = ROOT / "tests/stored/format1"
SINGLE = ["train", *QUICK, "dataset=folder", "steps=4", "keep_checkpoints=0"]
SWEEP = [*SINGLE, "dataset.root=flat", "dataset.val_fraction=0.3", "-m", "seed=0,1,2", "run_dir=runs/sweep"]
STUDY = ["study", "study", "--config-dir", PLUGINS]


def write_inputs():
    """As bitmaps, whose sizes no library's version changes."""
    write_photos(Path("flat"), [f"{index}.bmp" for index in range(8)], (32, 32))
    shutil.copytree("flat", "flat/copies")
    write_photos(Path("Cased"), [f"{side}/{index}.bmp" for side in ("Train", "Test") for index in range(6)], (32, 32))
    write_photos(Path("three"), [f"{side}/{n}.bmp" for side in ("train", "val", "test") for n in range(3)], (32, 32))
    Path("list.txt").write_text("val/0.bmp\nval/1.bmp\n")
    save(box_mask(), Path("masks/box.png"))
    overrides = [word for word in TINY if not word.startswith("recipe")] + ["model=troublesome", "keep_checkpoints=0"]
    study = {
        "question": "?",
        "overrides": [*overrides, "dataset=folder", "dataset.root=three", "mask=folder", "mask.root=masks"],
        "grids": [{"sweep": ["recipe=reconstruction", "seed=0,1"], "then": ["recipe=basic", "discriminator.width=1"]}],
        "baselines": ["mean"],
    }
    Path("study").mkdir()
    Path("study/study.yaml").write_text(json.dumps(study))


def restore(written_in=None):
    """The stored runs in this folder, as if they had been made in `written_in`."""
    write_inputs()
    for config in Path(shutil.copytree(STORED / "left", "runs")).rglob("config.yaml"):
        config.write_text(config.read_text().replace("/tmp/format1", str(written_in or Path.cwd())))


def first_steps(output):
    """Each cell that trained, as (recipe, seed, the step that it began at)."""
    return re.findall(r"tiny-(\w+)-folder-\w+-seed(\d)-\w+ at step (\d)", output)


@pytest.mark.parametrize("written_in", [None, "/gone"])
def test_an_interrupted_sweep_and_study_finish_with_no_cell_trained_again(written_in):
    restore(written_in)
    began = first_steps(cli(*SWEEP).succeeded().output)
    assert began == [("reconstruction", "1", "2"), ("reconstruction", "2", "0")]
    splits = [read_json(path) for path in sorted(Path("runs/sweep").glob("*/split.json"))]
    assert splits[0]["train"]["fingerprint"] == splits[1]["train"]["fingerprint"]
    assert (
        splits[2]["train"]["images"]
        == splits[0]["train"]["images"] - splits[2]["duplicates"]
        < splits[0]["train"]["images"]
    )

    assert first_steps(cli(*STUDY).succeeded().output) == [("basic", "1", "2")]
    seeds = {label: row["seeds"] for label, row in psnr_rows("runs/study/report").items()}
    assert seeds == {"mean": "1", "troublesome recipe=reconstruction": "2", "troublesome recipe=basic": "2"}
    assert not first_steps(cli(*SWEEP).succeeded().output + cli(*STUDY).succeeded().output)


def test_a_second_stage_of_format_1_is_outdated_when_the_first_is_extended():
    restore()
    began = first_steps(cli(*STUDY, "steps=5", "seed=0").succeeded().output)
    assert began == [("reconstruction", "0", "4"), ("basic", "0", "0")]
    assert len(list(Path("runs/study").glob("*basic*/set-aside/1/checkpoints/last.ckpt"))) == 1


@pytest.mark.parametrize(
    ("run", "data"),
    [("cased", ["dataset.root=Cased"]), ("listed", ["dataset.root=three", "dataset.val_list=list.txt"])],
)
def test_a_run_keeps_a_split_that_would_now_be_made_otherwise(run, data):
    restore()
    split, protocol = read_json(f"runs/{run}/split.json"), read_json(f"runs/{run}/results.json")["protocol_id"]
    cli("evaluate", f"checkpoint=runs/{run}", "allow_class=troublesome.Troublesome", "output=runs/again").succeeded()
    assert read_json("runs/again/results.json")["protocol_id"] == protocol
    cli("report", f"runs/{run}", "runs/again", "-o", "out").succeeded()
    assert {label: row["seeds"] for label, row in psnr_rows("out").items()} == {"troublesome": "1"}
    for steps in (5, 6):
        cli(*SINGLE, *data, f"run_dir=runs/{run}", f"steps={steps}").succeeded()
        assert read_json(f"runs/{run}/split.json")["train"]["fingerprint"] == split["train"]["fingerprint"]
        assert read_json(f"runs/{run}/results.json")["protocol_id"] == protocol
    assert [row["step"] for row in read_csv(f"runs/{run}/metrics.csv")] == list("0123456")


def test_a_run_keeps_its_split_where_more_kinds_of_file_are_found_but_not_where_photos_were_added():
    restore()
    write_photos(Path("flat"), ["0.gif", *(f"new{index}.gif" for index in range(9))], (32, 32), seed=5)
    before = read_json(next(Path("runs/sweep").glob("*seed1*/split.json")))
    assert first_steps(cli(*SWEEP, "seed=0,1").succeeded().output) == [("reconstruction", "1", "2")]
    cli(*SWEEP, "seed=1", "steps=5").succeeded()
    after = read_json(next(Path("runs/sweep").glob("*seed1*/split.json")))
    assert all(after[side]["fingerprint"] == before[side]["fingerprint"] for side in ("train", "val"))
    save(picture(), Path("flat/new.png"))
    cli(*SWEEP, "seed=0").refused("other data", "restart=true")
