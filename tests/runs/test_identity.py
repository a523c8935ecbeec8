"""A run is known by what decides its result: not by where things lie, and not by less."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from support import (
    PLUGINS,
    QUICK,
    TINY,
    Command,
    box_mask,
    cli,
    logged_step,
    picture,
    psnr_rows,
    read_csv,
    save,
)


@pytest.fixture
def train(photos):
    """A quick command, on photos that the test may change."""
    shutil.copytree(photos, "data")
    return ["train", *QUICK, "dataset=folder", "dataset.root=data"]


def cells(parent="runs"):
    return sorted(path.parent for path in Path(parent).glob("*/status.json"))


def replace_in(name, old, new):
    assert old in Path(name).read_text()
    Path(name).write_text(Path(name).read_text().replace(old, new))


def test_moved_data_masks_and_starting_weights_are_the_same_run(train):
    save(box_mask(), Path("masks/a.png"))
    cli(*train, "run_dir=first").succeeded()
    cli(*train, "-m", "mask=folder", "mask.root=masks", "init_from=first").succeeded()
    for name in ("data", "masks", "first"):
        Path(name).rename(f"moved-{name}")
    moved = (
        "dataset.root=moved-data",
        "mask=folder",
        "mask.root=moved-masks",
        "init_from=moved-first/checkpoints/last.ckpt",
    )
    assert cli(*train, "-m", *moved, "seed=0,1").succeeded().output.count("Starting") == 1
    cli("report", "runs", "-o", "out").succeeded()
    assert len(cells()) == 2 and [row["seeds"] for row in psnr_rows("out").values()] == ["2"]


def test_other_data_in_another_place_is_another_run_even_when_the_places_are_swapped(train):
    save(picture(seed=9), shutil.copytree("data", Path("other")) / "train/t0.png")
    cli(*train, "-m", "dataset.root=data,other").succeeded()
    for old, new in (("data", "spare"), ("other", "data"), ("spare", "other")):
        Path(old).rename(new)
    assert "Starting" not in cli(*train, "-m", "dataset.root=data,other").succeeded().output
    assert len(cells()) == 2


def rewrite_in_place(path):
    """With the same size and the same modification time."""
    status, content = path.stat(), bytearray(path.read_bytes())
    content[-1] ^= 1
    with path.open("r+b") as file:
        file.write(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("changed", ["photo", "masks", "test masks", "start"])
def test_changed_inputs_are_refused_and_restart_sets_the_run_aside(train, changed):
    for name in ("masks", "tests"):
        save(box_mask(), Path(name, "a.png"))
    cli(*train, "run_dir=first").succeeded()
    command = [
        *train,
        "mask=folder",
        "mask.root=masks",
        "protocol.masks=[nvidia]",
        "protocol.mask_root=tests",
        "init_from=first",
    ]
    cli(*command).succeeded()
    (run,) = cells()
    before = {path.relative_to(run): path.read_bytes() for path in run.rglob("[!.]*") if path.is_file()}
    if changed == "photo":
        rewrite_in_place(Path("data/train/t5.png"))
    elif changed == "start":
        cli(*train, "run_dir=first", "steps=3").succeeded()
    else:
        save(box_mask(box=(0, 0, 9, 9)), Path("masks" if changed == "masks" else "tests", "a.png"))
    words = {"photo": "train side", "masks": "masks of mask", "test masks": "protocol.masks", "start": "init_from"}
    cli(*command).refused(words[changed], "restart=true")
    assert "Starting" in cli(*command, "restart=true").succeeded().output and cells() == [run]
    assert {name: (run / "set-aside/1" / name).read_bytes() for name in before} == before
    assert "is finished" in cli(*command).succeeded().output


def few_files_count_as_many():
    from inpaintlab.images import contents

    contents.CHECKED_AT_ONCE, contents.SPOT_CHECKS = 8, 1


@pytest.mark.parametrize(("command", "steps"), [("train", 2), ("check", 3)])
def test_a_file_rewritten_in_a_very_large_folder_is_noticed_too(train, command, steps):
    cli(*train, "run_dir=run", setup=few_files_count_as_many).succeeded()
    rewrite_in_place(Path("data/train/t5.png"))
    before = Path("run/checkpoints/last.ckpt").read_bytes()
    again = cli(command, *train[1:], "run_dir=run", f"steps={steps}", setup=few_files_count_as_many)
    again.refused("data", "restart=true")
    assert Path("run/checkpoints/last.ckpt").read_bytes() == before


def test_each_file_is_read_once_until_it_changes(train, monkeypatch):
    import hashlib
    import time

    from inpaintlab.images import contents
    from inpaintlab.images.listing import list_images

    read, original = [], contents._read
    monkeypatch.setattr(contents, "_read", lambda images: read.extend(images.names()) or original(images))

    def newly_read():
        time.sleep(0.05)  # A file that was written within the clock's tick is read again.
        read.clear()
        images = list_images(Path("data/val"))
        expected = [hashlib.sha256(images.path(row).read_bytes()).hexdigest()[:16] for row in range(len(images))]
        assert [f"{value:016x}" for value in contents.file_digests(images)] == expected
        return sorted(read)

    assert len(newly_read()) == 7 and newly_read() == []
    rewrite_in_place(Path("data/val/v3.png"))
    save(picture(seed=9), Path("data/val/a.png"))
    assert newly_read() == ["a.png", "v3.png"]


def test_restart_does_not_begin_a_requeued_sweep_over_and_over(train):
    command = [*train, "-m", "seed=0,1", "steps=6"]
    cli(*command).succeeded()
    last, job = cells()[1], {"SLURM_JOB_ID": "7"}
    running = Command(*command, "restart=true", env=job | {"NAP_SECONDS": "0.1"})
    running.wait_until(lambda: (last / "set-aside/1/status.json").exists() and 0 < logged_step(last) < 6)
    running.signal(signal.SIGTERM)
    running.finish().refused("SIGTERM")
    again = cli(*command, "restart=true").succeeded().output
    assert (again.count("Starting"), again.count("Resuming")) == (0, 1)
    assert "Starting" not in cli(*command, "restart=true", env=job | {"SLURM_RESTART_COUNT": "1"}).succeeded().output
    assert len(list(Path("runs").glob("*/set-aside/*"))) == 2
    assert cli(*command, "restart=true").succeeded().output.count("Starting") == 2
    assert cli("report", "runs", "-o", "out").succeeded().output.count("what was set aside") == 4


def test_restart_on_two_ranks_and_never_of_its_own_source(train):
    cli(*train, "run_dir=run").succeeded()
    cli(*train, "run_dir=run", "restart=true", "init_from=run").refused("init_from", "another run_dir")
    cli(*train, "run_dir=run", "restart=true", "devices=2", "seed=1").succeeded()
    assert [path.name for path in Path("run/set-aside").iterdir()] == ["1"]


def test_a_cosine_run_is_extended_along_the_longer_schedule(train):
    command = [*train, "schedule=cosine", "schedule.warmup=0"]
    cli(*command, "steps=4", "run_dir=runs/extended").succeeded()
    for steps in (5, 12):
        cli(*command, f"steps={steps}", "schedule.steps=4", "run_dir=runs/extended").refused(f"schedule.steps={steps}")
    cli(*command, "steps=12", "run_dir=runs/extended").succeeded()
    rates = [float(row["lr"]) for row in read_csv("runs/extended/metrics.csv")[5:]]
    assert rates == pytest.approx(1e-3 * (1 + np.cos(np.pi * np.arange(4, 12) / 12)) / 2)
    cli(*command, "steps=12", "seed=1", "run_dir=runs/unbroken").succeeded()
    cli("report", "runs", "-o", "out").succeeded()
    assert list(psnr_rows("out")) == ["troublesome earlier=schedule.steps=4 until step 4", "troublesome"]


def write_study(photos, **changes):
    overrides = [word for word in TINY if "recipe" not in word] + [
        "model=troublesome",
        "dataset=folder",
        f"dataset.root={photos}",
    ]
    grid = {"sweep": ["recipe=reconstruction", "steps=2"], "then": ["recipe=basic", "steps=2"]} | changes
    Path("study.yaml").write_text(
        json.dumps({"question": "?", "overrides": overrides, "grids": [grid], "baselines": ["mean"]})
    )
    return "study", ".", "--config-dir", PLUGINS


def test_a_study_whose_first_stage_grows_ends_as_a_clean_one(photos):
    cli(*write_study(photos, also_score=["protocol.seed=1"]), "run_dir=grown").succeeded()
    study = write_study(photos, sweep=["recipe=reconstruction", "steps=5"], also_score=["protocol.seed=1"])
    for name in ("grown", "clean"):
        cli(*study, f"run_dir={name}").succeeded()
    assert read_csv("grown/report/report.csv") == read_csv("clean/report/report.csv")
    assert len(list(Path("grown").glob("*basic*/set-aside/1/weights.safetensors"))) == 1


def test_a_study_keeps_each_fine_tuned_cell_and_follows_its_data(train):
    study = write_study("data", sweep=["recipe=reconstruction", "steps=2", "optimizer.lr=0.001,0.01"])
    cli(*study, "run_dir=out").succeeded()
    rows = psnr_rows("out/report")
    assert len(rows) == 5 and "troublesome recipe=basic init_from.optimizer.lr=0.01" in rows
    Path("data").rename("moved")
    Path("out").rename("elsewhere")
    assert "Starting" not in cli(*study, "run_dir=elsewhere", "dataset.root=moved").succeeded().output
    assert psnr_rows("elsewhere/report") == rows

    Path("moved").rename("data")
    save(picture(seed=9), Path("data/val/v0.png"))
    cli(*study, "run_dir=elsewhere").refused("val side", "restart=true")
    cli(*study, "run_dir=elsewhere", "restart=true").succeeded()
    assert (
        len({row["protocol_id"] for row in psnr_rows("elsewhere/report").values()} - {rows["mean"]["protocol_id"]}) == 1
    )
    assert psnr_rows("elsewhere/report")["mean"]["mean"] != rows["mean"]["mean"]


def test_a_first_stage_that_stopped_at_a_shorter_ones_weights_gets_its_own_second_stage(photos):
    cli(*write_study(photos), "run_dir=out").succeeded()
    study = write_study(photos, sweep=["recipe=reconstruction", "steps=2,4"])
    longer = cli(*study, "run_dir=out", "--dry-run").succeeded().output.splitlines()[1].split()[-1]
    shutil.copytree(next(Path("out").glob("*reconstruction*")), longer)
    replace_in(f"{longer}/status.json", "finished", "interrupted")
    replace_in(f"{longer}/config.yaml", "steps: 2", "steps: 4")
    cli(*study, "run_dir=out").succeeded()
    assert len(psnr_rows("out/report")) == 5 and not list(Path("out").glob("*/set-aside"))


@pytest.mark.slow
def test_damage_stays_in_its_cell(train):
    command = [*train, "-m", "seed=0,1,2,3,4"]
    cli(*command).succeeded()
    (cells()[0] / "per_image.csv").unlink()
    for cell, name in zip(cells()[1:], ("status.json", "results.json", "identity.json")):
        (cell / name).write_text("")
    cli("evaluate", "baseline=mean", "images=data/val", "image_size=32", "output=runs/mean").succeeded()
    text = cli("report", "runs", "-o", "out").succeeded().output
    assert all(name in text for name in ("per_image.csv", "results.json", "identity.json", "worse"))
    assert psnr_rows("out")["troublesome"]["seeds"] == "3"
    outcome = cli(*command).refused("identity.json")
    assert (outcome.output.count("Resuming"), outcome.output.count("error:")) == (3, 1)
    cli("report", "runs", "-o", "out").succeeded()
    assert psnr_rows("out")["troublesome"]["seeds"] == "4"


def test_two_racing_sweeps_both_succeed_and_train_each_cell_once(train):
    sweeps = [Command(*train, "-m", "seed=0,1,2", env={"NAP_SECONDS": "0.2"}) for _ in range(2)]
    output = "".join(sweep.finish().succeeded().output for sweep in sweeps)
    assert (output.count("Starting"), output.count("Resuming"), len(cells())) == (3, 0, 3) and "Waiting" in output


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("monitor=p_ids", ["monitor=p_ids", "7 images"]),
        ("monitor=fid val_images=1", ["monitor=fid", "at least 2"]),
        ("schedule=cosine schedule.floor=-5", ["schedule.floor=-5"]),
        ("schedule=cosine schedule.floor=2", ["schedule.floor=2"]),
        ("schedule=cosine schedule.steps=abc", ["schedule.steps=abc"]),
        ("schedule=cosine schedule.warmup=-1", ["schedule.warmup=-1"]),
        ("protocol.bands=[[0.5,0.1]]", ["protocol.bands", "low below high"]),
        ("protocol.band=[0.5,0.1]", ["[low,high]"]),
    ],
)
def test_settings_that_cannot_work_are_refused_at_the_start(train, overrides, words):
    cli(*train, *overrides.split(), "run_dir=run").refused(*words)
    assert not Path("run/checkpoints").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("grids: [{sweep: [seed=0]}]\ngrids: [{sweep: [seed=1]}]", ["grids stands twice", "line 3"]),
        ("grids: [{sweep: [seed=0], sweep: [seed=1]}]", ["sweep stands twice"]),
        ("grids: [{sweep: [seed=0, seed=1]}]", ["seed stands twice", "seed=A,B"]),
    ],
)
def test_a_key_twice_in_a_study_is_refused(text, words):
    Path("study.yaml").write_text(f"question: why\n{text}")
    cli("study", ".", "--dry-run").refused(*words)


def test_fine_tuning_names_its_source_and_its_change(train):
    cli(*train, "run_dir=first").succeeded()
    output = cli(*train, "init_from=first", "run_dir=tuned").succeeded().output
    first, *_, last = read_csv("tuned/metrics.csv")
    assert f"Loaded 2 tensors from {Path('first/weights.safetensors').resolve()} at step 2" in output
    assert f"from step 0:  psnr {float(last['val/psnr']) - float(first['val/psnr']):+.4g}" in output
    shutil.rmtree("first")
    assert "Resuming" in cli(*train, "init_from=first", "run_dir=tuned", "steps=3").succeeded().output
