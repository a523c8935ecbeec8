"""Runs, a sweep and a two-stage study as format 2 left them, some stopped by SIGTERM. They are never rewritten."""

import shutil
from pathlib import Path

import pytest
from support import ROOT, TINY, box_mask, cli, contents_of, picture, psnr_rows, read_csv, read_json
from test_format_1 import SINGLE, STUDY, SWEEP, first_steps, write_inputs

import inpaintlab

NDMAL = [
    *("train", *TINY, "model=ndmal", "model.widths=[4,4,4]", "discriminator=patchgan", "discriminator.width=1"),
    *("dataset=folder", "dataset.root=three", "keep_checkpoints=0"),
]


def restore(written_in=None):
    """The stored runs in this folder, as if they had been made in `written_in`."""
    write_inputs()
    for path in Path(shutil.copytree(ROOT / "tests/stored/format2/left", "runs")).rglob("*"):
        if path.suffix in (".yaml", ".json"):
            path.write_text(path.read_text().replace("/tmp/format2", str(written_in or Path.cwd())))


@pytest.mark.parametrize("written_in", [None, "/gone"])
def test_an_interrupted_sweep_and_study_finish_with_no_cell_trained_again(written_in):
    restore(written_in)
    finished = {run.parent: contents_of(run.parent) for run in Path("runs").rglob("results.json")}
    assert first_steps(cli(*SWEEP).succeeded().output) == [("reconstruction", "1", "2"), ("reconstruction", "2", "0")]
    assert first_steps(cli(*STUDY).succeeded().output) == [("basic", "1", "2")]
    assert not first_steps(cli(*SWEEP).succeeded().output + cli(*STUDY).succeeded().output)
    assert all(contents_of(run) == contents for run, contents in finished.items())

    seeds = {label: row["seeds"] for label, row in psnr_rows("runs/study/report").items()}
    assert seeds == {"mean": "1", "troublesome recipe=reconstruction": "2", "troublesome recipe=basic": "2"}
    cli("report", "runs/sweep", "-o", "out").succeeded()
    assert [row["seeds"] for row in psnr_rows("out").values()] == ["3"]
    assert len(list(Path("runs/sweep").glob("*/checkpoints/last.ckpt"))) == 3


def test_a_built_in_model_opens_and_goes_on_as_if_unbroken():
    restore()
    before = contents_of("runs/ndmal")
    fills = [inpaintlab.load(f"runs/ndmal/{name}")(picture(), box_mask()) for name in ("", "checkpoints/last.ckpt")]
    cli("evaluate", "checkpoint=runs/ndmal", "output=scores").succeeded()
    assert fills[0] == fills[1] and "interrupted" in cli("status", "runs/ndmal").succeeded().output
    assert contents_of("runs/ndmal") == before

    assert "Resuming" in cli(*NDMAL, "run_dir=runs/ndmal").succeeded().output
    assert {read_json(f"runs/ndmal/{name}.json")["format_version"] for name in ("identity", "status", "results")} == {3}
    cli(*NDMAL, "run_dir=unbroken").succeeded()
    resumed, unbroken = (
        [float(row["loss/l1"]) for row in read_csv(f"{run}/metrics.csv")[1:]] for run in ("runs/ndmal", "unbroken")
    )
    assert resumed == pytest.approx(unbroken, rel=0.02) and len(resumed) == 4


def test_a_run_that_its_time_limit_has_ended_goes_on_without_it():
    restore()
    command = [*SINGLE, "dataset.root=three", "callbacks=[lr_monitor]", "runs=runs/limited"]
    assert "is finished" in cli(*command, "trainer.max_time=00:00:00:01").succeeded().output
    assert first_steps(cli(*command).succeeded().output) == [("reconstruction", "0", "2")]
