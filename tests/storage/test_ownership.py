"""No command replaces, moves or removes a file that it did not write, and none writes among its inputs."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import PLUGINS, QUICK, box_mask, cli, contents_of, once_each, picture, read_json, save, write_photos

# Names that our commands write too.
DOCUMENTS = [
    *("metrics.csv", "config.yaml", "results.json", "per_image.csv", "status.json", "train.log", "split.json"),
    *("report.html", "report.csv", "report.md", "cells.json", "optimization_results.yaml", "weights.safetensors"),
    *("checkpoints/last.ckpt", "model.onnx", "timing.json", "prepared.json", "case_ids.txt", "notes.txt"),
]
PICTURES = [
    *("check.png", "a.png", "pictures/first-1.png", "pictures/first-day.png", "samples/step-000000000.png"),
    *("inputs/images/a.png", "inputs/masks/large/a.png", "train/t0.jpg", "val/a.png"),
]
COMMANDS = {
    "train": lambda out, run: ["train", *QUICK, "dataset=folder", "dataset.root=data", f"run_dir={out}"],
    "restart": lambda out, run: [*COMMANDS["train"](out, run), "restart=true"],
    "sweep": lambda out, run: [*COMMANDS["train"](out, run), "-m", "hydra.sweep.subdir=."],
    "check": lambda out, run: ["check", *COMMANDS["train"](out, run)[1:]],
    "evaluate": lambda out, run: ["evaluate", "baseline=mean", "images=data/val", "image_size=32", f"output={out}"],
    "inputs": lambda out, run: [*COMMANDS["evaluate"](out, run), "write_inputs=true", "restart=true"],
    "predict": lambda out, run: ["predict", run, "data/val", "mask.png", "-o", out],
    "predict one": lambda out, run: ["predict", run, "data/val/a.png", "mask.png", "-o", f"{out}/a.png"],
    "prepare": lambda out, run: ["prepare", "data", "-o", out, "--size", "32"],
    "report": lambda out, run: ["report", run, "-o", out],
    "study": lambda out, run: ["study", "study.yaml", "-cd", PLUGINS, f"run_dir={out}"],
}


def write_tree(root, files):
    write_photos(root / "data", ["train/t0.png", "train/t1.png", "val/a.png", "val/b.png"], (48, 40))
    save(box_mask(), root / "mask.png")
    overrides = once_each([*QUICK, "dataset=folder", "dataset.root=data"])
    (root / "study.yaml").write_text(json.dumps({"question": "?", "overrides": overrides, "grids": [{"sweep": []}]}))
    for number, name in enumerate(files):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        picture(seed=number).save(root / name) if name.endswith(("png", "jpg")) else (root / name).write_text("mine\n")


@pytest.mark.parametrize("command", COMMANDS)
@settings(max_examples=6)
@given(
    place=st.sampled_from([".", "work", "work", "work", "data", "data/val", "data/train/out", "link"]),
    names=st.sets(st.sampled_from(DOCUMENTS + PICTURES), min_size=1, max_size=12),
)
def test_wherever_the_output_points_no_file_of_the_users_changes(trained, tmp_path_factory, command, place, names):
    root = tmp_path_factory.mktemp("tree")
    write_tree(root, [f"{'.' if place == '.' else 'work'}/{name}" for name in sorted(names)])
    (root / "link").symlink_to("data/val")
    before, inputs = contents_of(root), set(contents_of(root / "data/val"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        outcome = cli(*COMMANDS[command](place, trained["ndmal"]))
    assert outcome.code in (0, 1) and "Traceback" not in outcome.output, outcome.output
    assert contents_of(root).items() >= before.items(), outcome.output
    if command not in ("report", "predict one"):  # Their files are no inputs, or are known for results.
        assert {name for name in contents_of(root / "data/val") if name.suffix == ".png"} == inputs, outcome.output


@pytest.mark.parametrize("command", COMMANDS)
def test_a_folder_that_merely_holds_other_things_is_usable_again_and_again(trained, command):
    write_tree(Path(), ["work/notes.txt", "work/slurm-7.out", "work/holiday/beach.png", "work/pictures/first-day.png"])
    before = contents_of(".")
    for _ in range(2):
        cli(*COMMANDS[command]("work", trained["ndmal"])).succeeded()
    assert contents_of(".").items() > before.items()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("train", name) for name in ("metrics.csv", "config.yaml", "checkpoints/last.ckpt", "results.json")),
        *(("evaluate", name) for name in ("results.json", "per_image.csv", "pictures/first-1.png")),
        *[("restart", "metrics.csv"), ("check", "check.png"), ("inputs", "inputs/images/a.png")],
        *[("predict", "a.png"), ("prepare", "val/a.png"), ("report", "report.html"), ("study", "cells.json")],
    ],
)
def test_a_clash_is_refused_by_name_before_anything_is_written(trained, command, name):
    write_tree(Path(), [f"work/{name}"])
    before = contents_of("work")
    cli(*COMMANDS[command]("work", trained["ndmal"])).refused(name)
    assert contents_of("work") == before


@pytest.mark.parametrize(
    "words", [["export", "RUN", "-o", "model.onnx"], ["convert", "lama", "RUN", "-o", "weights.safetensors"]], ids=str
)
def test_a_single_output_file_does_not_replace_the_users(trained, words):
    Path(words[-1]).write_text("mine")
    cli(*(trained["ndmal"] if word == "RUN" else word for word in words)).refused(words[-1], "did not write")
    assert Path(words[-1]).read_text() == "mine"


@pytest.mark.parametrize(
    ("images", "words"),
    [
        ("inputs/images", ["write_inputs=true", "output=."]),
        ("project/pictures", ["output=project"]),
        ("project/pictures/2024", ["output=project"]),
        ("project", ["output=project/scores"]),
    ],
)
def test_evaluate_does_not_write_among_its_originals(images, words):
    write_photos(Path(images), ["first-day.png", "b.png"], (48, 40))
    before = contents_of(".")
    cli("evaluate", "baseline=mean", f"images={images}", "image_size=32", *words).refused(images)
    assert contents_of(".") == before


def test_a_restart_leaves_a_dataset_inside_the_run_where_it_is(photos):
    shutil.copytree(photos, "run/data")
    command, before = ["train", *QUICK, "dataset=folder", "dataset.root=run/data", "run_dir=run"], contents_of("run")
    cli(*command).succeeded()
    cli(*command, "restart=true").succeeded()
    assert contents_of("run").items() > before.items() and not Path("run/set-aside/1/data").exists()


@pytest.mark.parametrize("mistake", ["freeze=[typo]", "dataset.root=typo", "+model.typo=1", "mask.band=[2,3]"])
def test_a_restart_is_checked_before_the_run_is_set_aside(tiny, mistake):
    command = *tiny, *QUICK, "run_dir=run"
    cli(*command).succeeded()
    before = contents_of("run")
    assert cli(*command, "restart=true", *mistake.split()).code == 1
    assert contents_of("run") == before
    assert "is finished" in cli(*command).succeeded().output


def test_two_study_files_in_one_folder_get_a_folder_each(photos):
    write_tree(Path(), [])
    for name in ("losses", "masks"):
        Path(f"{name}.yaml").write_text(Path("study.yaml").read_text().replace('"?"', f'"About {name}"'))
        cli("study", f"{name}.yaml", "-cd", PLUGINS).succeeded()
    for name in ("losses", "masks"):
        assert f"About {name}" in Path(f"runs/{name}/report/report.html").read_text()
        assert len(read_json(f"runs/{name}/cells.json")["cells"]) == 1


def test_a_photo_added_to_a_prepared_folder_is_not_overwritten():
    write_tree(Path(), [])
    cli("prepare", "data", "-o", "out", "--size", "32").succeeded()
    save(picture(seed=8), Path("out/val/c.png"))
    save(picture(seed=9), Path("data/val/c.png"))
    before = contents_of("out")
    cli("prepare", "data", "-o", "out", "--size", "32").refused("val/c.png", "did not write")
    assert contents_of("out") == before


def test_a_run_that_was_killed_after_its_first_file_is_still_ours(tiny):
    cli(*tiny, *QUICK, "run_dir=first").succeeded()
    Path("run").mkdir()
    shutil.copy("first/identity.json", "run")
    cli(*tiny, *QUICK, "run_dir=run").succeeded()
