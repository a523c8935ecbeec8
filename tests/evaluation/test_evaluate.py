import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio
from support import box_mask, cli, contents_of, picture, pixels, read_csv, read_json, save

from inpaintlab import build_mask_sampler
from inpaintlab.evaluation.cases import Cases
from inpaintlab.evaluation.evaluator import Evaluator
from inpaintlab.evaluation.scorers import Scorers
from inpaintlab.evaluation.sources import BASELINES
from inpaintlab.images.listing import list_images


def evaluate(*overrides, output="out"):
    cli("evaluate", "accelerator=cpu", *overrides, f"output={output}").succeeded()
    return read_json(f"{output}/results.json")


@pytest.mark.parametrize("model", ["mswtn", "ndmal"])
def test_batch_size_workers_and_ranks_change_nothing(trained, model):
    own = read_json(trained[model] / "results.json")
    for options in (["batch_size=1"], ["batch_size=3", "workers=2"], ["batch_size=2", "devices=2"]):
        results = evaluate(f"checkpoint={trained[model]}", *options)
        assert (results["n"], results["protocol_id"]) == (7, own["protocol_id"])
        assert results["metrics"] == pytest.approx(own["metrics"], abs=1e-5)
        assert [row["image"] for row in read_csv("out/per_image.csv")] == [f"v{index}.png" for index in range(7)]


def test_written_inputs_let_another_model_take_the_same_test(photos):
    common = f"images={photos}/val", "image_size=32"
    ours = evaluate(*common, "baseline=mean", "write_inputs=true", output="mean")
    scores = []
    for path in sorted(Path("mean/inputs/masked/large").iterdir()):
        masked, hole = pixels(path), pixels(f"mean/inputs/masks/large/{path.name}") == 255
        assert not masked[hole].any()
        masked[hole] = np.rint(masked[~hole].mean(0))
        save(masked, Path("theirs", path.name))
        scores.append(peak_signal_noise_ratio(pixels(f"mean/inputs/images/{path.name}"), masked))
    for inputs in (common, ("images=mean/inputs/images", "masks=mean/inputs/masks/large")):
        theirs = evaluate(*inputs, "predictions=theirs")
        assert (theirs["protocol_id"], theirs["metrics"], theirs["flagged"]) == (
            ours["protocol_id"],
            ours["metrics"],
            [],
        )
    low, high = ours["intervals"]["psnr"]
    assert low < ours["metrics"]["psnr"] == pytest.approx(np.mean(scores), abs=1e-4) and np.mean(scores) < high
    assert high - low == pytest.approx(2 * 1.96 * np.std(scores) / 7**0.5, rel=0.2)


def test_the_protocol_id_follows_what_was_scored(photos):
    shutil.copytree(photos / "val", "copy")
    save(picture(seed=9), shutil.copytree(photos / "val", Path("edited")) / "v0.png")
    base = "baseline=mean", f"images={photos}/val", "image_size=32"
    changes = (
        "protocol.seed=1",
        "image_size=24",
        "protocol.composited=false",
        "images=edited",
        "protocol.masks=[small]",
    )
    ids = [evaluate(*base, "baseline=telea", output="telea")["protocol_id"]]
    ids += [evaluate(*base, change)["protocol_id"] for change in ("images=copy", *changes)]
    assert ids[0] == ids[1] and len(set(ids)) == 1 + len(changes)


def test_an_images_mask_depends_only_on_its_key(photos):
    images, masks = list_images(photos / "val"), {"large": build_mask_sampler("large")}
    (among_all,), (alone,) = Cases(images, masks, 32, 0)[[4]], Cases(images.select([4]), masks, 32, 0)[[0]]
    assert np.array_equal(among_all.hole, alone.hole)


@pytest.mark.parametrize("name", BASELINES)
def test_baselines_never_see_the_hole(photos, name):
    (case,) = Cases(list_images(photos / "val"), {"large": build_mask_sampler("large")}, 32, 0)[[0]]
    expected, case.image = BASELINES[name](case), np.where(case.hole[..., None], np.uint8(255), case.image)
    assert np.array_equal(BASELINES[name](case), expected)


def test_bands_fill_by_hole_ratio(photos):
    for index, rows in enumerate((4, 12, 20, 39)):
        save(box_mask((40, 40), (0, 0, 40, rows)), Path(f"nvidia/{index}.png"))
    options = "protocol=ndmal", "protocol.mask_root=nvidia", "protocol.metrics=[psnr,l1]"
    bands = evaluate("baseline=telea", f"images={photos}/train", *options)["mask_sets"]["nvidia"]["bands"]
    rows = read_csv("out/per_image.csv")
    assert sum(band["n"] for band in bands.values()) == 11
    for band, ratio in zip(bands.values(), ("0.1", "0.3", "0.5")):
        assert band["metrics"]["psnr"] == pytest.approx(
            np.mean([float(r["psnr"]) for r in rows if r["hole_ratio"] == ratio])
        )


def test_identical_pairs_and_empty_masks_keep_means_finite(photos):
    for index in range(7):
        save(box_mask(box=(0, 0, index, 9)), Path(f"masks/v{index}.png"))
    metrics = evaluate(f"predictions={photos}/val", f"images={photos}/val", "masks=masks")["metrics"]
    assert metrics == pytest.approx({"psnr": 100, "ssim": 1, "l1": 0, "hole_psnr": 100, "hole_l1": 0}, abs=1e-5)
    assert read_csv("out/per_image.csv")[0]["hole_psnr"] == ""


def test_bad_predictions_are_named(photos):
    folder = shutil.copytree(photos / "val", Path("p"))
    command = "evaluate", "predictions=p", f"images={photos}/val", "output=out"
    (folder / "v3.png").rename(folder / "stray.png")
    cli(*command).refused("no prediction", "v3.png")
    save(picture((20, 20)), folder / "v3.png")
    cli(*command).refused("match no image", "stray.png")
    (folder / "stray.png").unlink()
    cli(*command).refused("v3.png is 20×20", "48×40")
    save(255 - pixels(photos / "val/v3.png"), folder / "v3.png")
    assert "polarity" in cli(*command).succeeded().output and read_json("out/results.json")["flagged"] == ["v3.png"]
    cli(*command, "protocol.metrics=[fid]", "pretrained.inception=gone.pth").refused("pretrained.inception", "gone.pth")
    cli(*command, "baseline=mean").refused("exactly one")


def test_a_run_is_neither_overwritten_nor_scored_on_another_split(trained, photos):
    run = trained["ndmal"]
    cli("evaluate", f"checkpoint={run}", f"output={run}").refused("training run")
    cli(
        "evaluate", f"checkpoint={run}", "dataset=folder", f"dataset.root={photos}", "dataset.val_fraction=0.5"
    ).refused("val_fraction")


def test_perceptual_protocol_runs_on_real_weights(photos):
    results = evaluate("baseline=telea", f"images={photos}/val", "protocol=perceptual", "max_images=3")
    small, large = (results["mask_sets"][name]["metrics"] for name in ("small", "large"))
    assert small["texture"] > 0 and large["texture"] > 0
    assert 0 < small["lpips_vgg"] < large["lpips_vgg"] < 1 and 0 < small["fd_dinov2_small"] < large["fd_dinov2_small"]


def test_the_originals_features_are_computed_once_and_again_when_an_image_changes(photos):
    seen = []

    class Counting(torch.nn.Module):
        def forward(self, image):
            seen.append(len(image))
            return image.mean((2, 3))

    scorers = Scorers(["psnr"], {})
    scorers.embeddings["counting"], scorers.weight_ids["counting"] = Counting(), "counting"
    folder, counts = shutil.copytree(photos / "val", Path("d")), []
    masks = {name: build_mask_sampler(name) for name in ("small", "large")}
    for baseline in ("mean", "telea", "navier_stokes"):
        if baseline == "navier_stokes":
            save(picture(seed=9), folder / "v0.png")
        scores = Evaluator(Cases(list_images(folder), masks, None, 0, BASELINES[baseline]), scorers).run(
            None, torch.device("cpu")
        )
        assert scores[0].real["counting"] == pytest.approx(pixels(folder / "v0.png").mean((0, 1)) / 255, abs=1e-5)
        counts.append(sum(seen) - sum(counts))
    assert counts == [14 + 7, 14, 14 + 1]


def test_a_second_write_inputs_leaves_only_its_own_test(photos):
    command = "evaluate", f"images={photos}/val", "image_size=32", "write_inputs=true"
    cli(*command, "protocol.masks=[small,large]", "output=twice").succeeded()
    for output in ("twice", "once"):
        cli(*command, "protocol.masks=[center]", "max_images=3", f"output={output}").succeeded()
    assert contents_of("twice") == contents_of("once") != {}
