"""A report merges only true seeds, counts a model once, and lists what it leaves out."""

import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, cli, picture, psnr_rows, read_csv, read_json, save, slow

ALLOW = "allow_class=troublesome.Troublesome"


@pytest.fixture
def train(photos):
    shutil.copytree(photos, "data")
    return ["train", *QUICK, "dataset=folder", "dataset.root=data"]


def seeds(*roots):
    text = cli("report", *(roots or ["runs"]), "-o", "out").succeeded().output
    return {label: int(row["seeds"]) for label, row in psnr_rows("out").items()}, text


def psnr(folder):
    return read_json(Path(folder, "results.json"))["metrics"]["psnr"]


def test_other_starts_and_other_data_are_not_seeds(train):
    for seed, (name, rate) in enumerate((("A", 0.001), ("B", 0.01))):
        cli(*train, f"optimizer.lr={rate}", f"run_dir={name}").succeeded()
        cli(*train, f"init_from={name}/checkpoints/best.ckpt", f"seed={seed}", f"run_dir=runs/{name}").succeeded()
    assert seeds()[0] == {"troublesome init_from.optimizer.lr=0.001": 1, "troublesome init_from.optimizer.lr=0.01": 1}
    save(picture(seed=9), Path("data/train/t0.png"))
    cli(*train, "seed=1", "run_dir=C").succeeded()
    rows, _ = seeds("A", "C")
    assert list(rows.values()) == [1, 1] and all(" data=" in label for label in rows)


def test_copies_count_once_and_are_listed(train):
    cli(*train, "run_dir=runs/run").succeeded()
    shutil.copytree("runs/run", "runs/twin")
    shutil.copy("runs/run/weights.safetensors", "copy.safetensors")
    cli(
        "evaluate", "checkpoint=copy.safetensors", ALLOW, "images=data/val", "batch_size=1", "output=runs/copy"
    ).succeeded()
    cli("evaluate", "checkpoint=runs/run/checkpoints/last.ckpt", ALLOW, "name=mine", "output=runs/last").succeeded()
    rows, text = seeds()
    assert rows == {"troublesome": 1} and text.count("counted once") == 3


def test_one_name_hides_no_model_and_a_second_scoring_adds_its_bands(train):
    for name, change in (("a", "seed=0"), ("b", "optimizer.lr=0.01"), ("c", "seed=1")):
        cli(*train, change, f"run_dir={name}").succeeded()
        cli(
            "evaluate", f"checkpoint={name}", ALLOW, "name=ours", "protocol.metrics=[psnr]", f"output=runs/{name}"
        ).succeeded()
    assert seeds()[0] == {"ours optimizer.lr=0.001": 2, "ours optimizer.lr=0.01": 1}

    cli("evaluate", "checkpoint=a", ALLOW, "protocol.bands=[[0,0.5]]", "output=banded").succeeded()
    seeds("runs/a", "banded")
    found = {(row["masks"], row["metric"]): row["mean"] for row in read_csv("out/report.csv")}
    band = read_json("banded/results.json")["mask_sets"]["large"]["bands"]["0-0.5"]
    assert float(found["large 0-0.5", "psnr"]) == band["metrics"]["psnr"] and found["large", "ssim"]


def test_an_early_score_has_its_own_row_with_its_step(train):
    cli(*train, "run_dir=runs/run").succeeded()
    cli("evaluate", "checkpoint=runs/run", ALLOW, "output=runs/early").succeeded()
    cli(*train, "steps=4", "val_every=3", "checkpoint_every=3", "run_dir=runs/run").succeeded()
    cli("evaluate", "checkpoint=runs/run/checkpoints/step-000000003.ckpt", ALLOW, "output=runs/middle").succeeded()
    seeds()
    expected = {
        f"troublesome steps={step}": psnr(f"runs/{name}") for step, name in ((2, "early"), (3, "middle"), (4, "run"))
    }
    assert {label: float(row["mean"]) for label, row in psnr_rows("out").items()} == expected
    assert seeds("runs/middle")[0] == {"troublesome steps=3": 1}


@pytest.mark.parametrize("renamed", [False, True])
def test_a_model_scored_on_the_written_inputs_is_compared(photos, renamed):
    for path in (photos / "val").iterdir():
        save(picture(seed=list(path.name.encode())), Path("d", path.name).with_suffix(".jpg"))
    cli("evaluate", "baseline=mean", "images=d", "image_size=32", "write_inputs=true", "output=runs/mean").succeeded()
    for path in list(Path("runs/mean/inputs").rglob("v0.png")) if renamed else ():
        path.rename(path.with_name("z.png"))
    inputs = "images=runs/mean/inputs/images", "masks=runs/mean/inputs/masks/large"
    cli("evaluate", "baseline=telea", *inputs, "output=runs/telea").succeeded()
    from scipy import stats

    theirs = {row["image"][:2]: float(row["psnr"]) for row in read_csv("runs/telea/per_image.csv")}
    pairs = [
        (theirs.get(row["image"][:2]) or theirs["z."], float(row["psnr"]))
        for row in read_csv("runs/mean/per_image.csv")
    ]
    low, high = stats.ttest_rel(*np.transpose(pairs)).confidence_interval()
    text = seeds()[1]
    assert f"| telea | {(low + high) / 2:+.2f} ± {(high - low) / 2:.2f}" in text and "n/a" not in text


def test_evaluate_never_replaces_other_results(train):
    for seed in (0, 1):
        cli(*train, f"seed={seed}", f"run_dir=run{seed}").succeeded()
    cli("evaluate", "checkpoint=run0", ALLOW, "output=scores").succeeded()
    for other in (["checkpoint=run1", ALLOW], ["baseline=mean", "images=data/val"]):
        cli("evaluate", *other, "output=scores").refused("another model", "run0", "restart=true")
    assert psnr("scores") == pytest.approx(psnr("run0"))
    cli("evaluate", "checkpoint=run0", ALLOW, "protocol.seed=1", "output=scores").succeeded()
    cli("evaluate", "checkpoint=run1", ALLOW, "restart=true", "output=scores").succeeded()
    assert [psnr("scores/set-aside/1"), psnr("scores")] == pytest.approx([psnr("run0"), psnr("run1")])


@pytest.mark.parametrize("seed", [0, slow(1), slow(2)])
def test_after_any_history_the_report_holds_each_distinct_result_once(train, seed):
    """The test keeps its own books: a result is (data, learning rate, steps, seed), and a row is all but the seed."""
    rng, root, data = random.Random(seed), "data", 0
    runs, results = {}, {}  # By folder
    actions = ["train", "extend", "move", "copy", "score", "change"] * 2
    for number, action in enumerate(["train", *rng.sample(actions, len(actions)), "train"]):
        current = [folder for folder, run in runs.items() if run[0] == data]
        folder, new = rng.choice(current or [None]), f"runs/{number}"
        if action == "train" or (action in ("extend", "score") and not folder):
            folder, run = new, (data, rng.choice([0.001, 0.01]), 1, rng.randrange(2))
        elif action == "extend":
            run = (*runs[folder][:2], runs[folder][2] + 1, runs[folder][3])
        elif action == "score":
            cli("evaluate", f"checkpoint={folder}", ALLOW, f"images={root}/val", f"output={new}").succeeded()
            results[new] = runs[folder], psnr(new)
            continue
        elif action == "change":
            data += 1
            for index in range(11):
                save(picture(seed=[7, data, index]), Path(root, f"train/t{index}.png"))
            continue
        else:
            old = rng.choice(list(results))
            shutil.copytree(old, new)
            for books in (books for books in (runs, results) if old in books):
                books[new] = books.pop(old) if action == "move" else books[old]
            if action == "move":
                shutil.rmtree(old)
                root = str(Path(root).rename(f"data{number}"))
            continue
        options = f"dataset.root={root}", f"optimizer.lr={run[1]}", f"steps={run[2]}", f"seed={run[3]}"
        cli(*train, *options, f"run_dir={folder}").succeeded()
        runs[folder], results[folder] = run, (run, psnr(folder))

    distinct = dict(results.values())
    sizes = Counter(key[:3] for key in distinct)
    expected = sorted((np.mean([v for key, v in distinct.items() if key[:3] == row]), n) for row, n in sizes.items())
    text = seeds()[1]
    found = sorted(
        (float(row["mean"]), int(row["seeds"])) for row in read_csv("out/report.csv") if row["metric"] == "psnr"
    )
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
    assert text.count("counted once") == len(results) - len(distinct)
