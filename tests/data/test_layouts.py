"""Folders, masks and lists as people have them, through `train`, `evaluate`, `check` and `prepare`."""

import json
from pathlib import Path

import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio
from support import PLUGINS, TINY, box_mask, cli, picture, pixels, read_csv, read_json, save, write_photos

import inpaintlab
from inpaintlab.data.recorded import fingerprint
from inpaintlab.images.listing import list_images

QUICK = [*TINY, "--config-dir", PLUGINS, "model=troublesome", "recipe=reconstruction", "steps=1", "dataset=folder"]
SIZE = 32, 32


def stripe(columns):
    return box_mask(SIZE, (0, 0, columns, 32))


def evaluate(*overrides, output="out"):
    outcome = cli("evaluate", *overrides, f"output={output}").succeeded()
    ratios = {row["image"]: 32 * float(row["hole_ratio"]) for row in read_csv(f"{output}/per_image.csv")}
    return read_json(f"{output}/results.json"), ratios, outcome.output


def sides(*overrides):
    split = inpaintlab.build_datamodule(*TINY, "dataset=folder", *overrides).split
    return [sorted(Path(name).name for name in side.names()) for side in (split.train, split.val)]


def hole_widths(*overrides):
    """For each training image, the widths of the holes that it gets."""
    samples = inpaintlab.build_datamodule(*TINY, "dataset=folder", "mask=folder", *overrides).training_set
    return {
        Path(samples.images.name(index)).stem: {int(samples.sample(index, at)[1][0].sum()) for at in range(30)}
        for index in range(len(samples.images))
    }


@pytest.fixture
def lama():
    """One photo with three masks, and one with a lone `_mask002`."""
    write_photos(Path("in"), ["a.png", "b.png"], SIZE)
    for name, columns in (("a_mask001", 4), ("a_mask002", 8), ("a_mask003", 12), ("b_mask002", 16)):
        save(stripe(columns), Path(f"in/{name}.png"))


def test_each_of_a_photos_masks_is_scored(lama, trained):
    results, ratios, _ = evaluate(f"checkpoint={trained['ndmal']}", "images=in", "masks=in", "write_inputs=true")
    assert ratios == {"a_mask001.png": 4, "a_mask002.png": 8, "a_mask003.png": 12, "b.png": 16} and results["n"] == 4
    cli("predict", trained["ndmal"], "in", "in", "-o", "filled").succeeded()
    psnrs = [peak_signal_noise_ratio(pixels(f"in/{name[0]}.png"), pixels(f"filled/{name}")) for name in ratios]
    assert results["metrics"]["psnr"] == pytest.approx(np.mean(psnrs), abs=0.01)
    low, high = results["intervals"]["psnr"]  # Two photos are resampled, not four cases.
    assert [low, high] == pytest.approx(sorted([np.mean(psnrs[:3]), psnrs[3]]), abs=0.01)

    inputs = "images=out/inputs/images", "masks=out/inputs/masks/given"
    again, _, _ = evaluate("predictions=filled", *inputs, output="again")
    assert again["protocol_id"] == results["protocol_id"]
    assert again["metrics"]["psnr"] == pytest.approx(np.mean(psnrs))
    Path("filled/a_mask002.png").unlink()
    cli("evaluate", "predictions=filled", "images=in", "masks=in", "output=x").refused("no prediction", "a_mask002")
    cli("report", "out", "again", "-o", "report").succeeded()
    assert "n/a" not in Path("report/report.md").read_text().partition("Compared with")[2]


def test_several_predictions_for_a_drawn_mask_are_refused(lama):
    write_photos(Path("filled"), ["a_mask001.png", "a_mask002.png", "b.png"], SIZE)
    cli("evaluate", "predictions=filled", "images=in", "output=out").refused("several predictions")


def test_training_draws_among_a_photos_masks(lama):
    Path("val.txt").write_text("b.png")
    options = "dataset.root=in", "dataset.val_list=val.txt", "mask.root=in", "mask.paired=true"
    assert hole_widths(*options) == {"a": {4, 8, 12}}


@pytest.mark.parametrize(
    ("photo", "mask", "pair", "images", "masks"),
    [
        ("in/images/test{}.png", "in/masks/mask{}.png", "test*:mask*", "in/images", "in/masks"),
        ("in/case{}_input.png", "in/case{}_mask.png", "*_input:*_mask", "in", "in"),
    ],
)
def test_one_option_pairs_other_names(photo, mask, pair, images, masks):
    for number in range(1, 5):
        save(picture(SIZE, number), Path(photo.format(number)))
        save(stripe(3 * number), Path(mask.format(number)))
    save(picture(SIZE), Path(images, "case1_output.png"))
    expected = {Path(photo.format(number)).name: 3 * number for number in range(1, 5)}
    cli("evaluate", "baseline=mean", f"images={images}", f"masks={masks}", "output=out").refused("pair=")
    _, ratios, output = evaluate("baseline=mean", f"images={images}", f"masks={masks}", f"pair={pair}")
    assert ratios == expected and "1 not named like" in output

    options = f"dataset.root={images}", f"mask.root={masks}", "mask.paired=true", f"mask.pair={pair}"
    trained = {f"{stem}.png": widths.pop() for stem, widths in hole_widths(*options).items()}
    cli("train", *QUICK, "mask=folder", *options, "run_dir=run").succeeded()
    validated = {row["image"]: 32 * float(row["hole_ratio"]) for row in read_csv("run/per_image.csv")}
    assert trained | validated == expected and len(trained) + len(validated) == 4


@pytest.mark.parametrize(("labels", "columns"), [("null", 12), ("15", 4), ("[60]", 8), ("[15,60]", 12)])
def test_labels_choose_the_same_hole_in_training_and_evaluation(labels, columns):
    levels = np.zeros(SIZE, np.uint8)
    levels[:, :4], levels[:, 4:12] = 15, 60
    for name in ("train/a.png", "val/b.png"):
        write_photos(Path("photos"), [name], SIZE, seed=len(name))
        save(levels, Path("masks", name))
    assert evaluate("baseline=mean", "images=photos/val", "masks=masks/val", f"labels={labels}")[1] == {
        "b.png": columns
    }
    for paired in ("true", "false"):
        options = "dataset.root=photos", "mask.root=masks", f"mask.labels={labels}", f"mask.paired={paired}"
        assert hole_widths(*options) == {"a": {columns}}


def test_options_for_masks_that_are_not_named_are_refused(photos):
    cli("evaluate", "baseline=mean", f"images={photos}", "labels=3").refused("masks=DIR")


@pytest.mark.parametrize("layout", ["{kind}/{name}", "{side}/{kind}/{name}", "{kind}/{side}/{name}"])
def test_masks_beside_images_are_never_photos(layout):
    for number in range(8):
        place = {"side": "val" if number < 2 else "train", "name": f"{number}.png"}
        save(picture(SIZE, number), Path("data", layout.format(kind="Images", **place)))
        save(stripe(number + 1), Path("data", layout.format(kind="MASKS", **place)))
    train, val = sides("dataset.root=data")
    assert sorted(train + val) == [f"{number}.png" for number in range(8)]
    assert val == ["0.png", "1.png"] or "side" not in layout
    masks = "data" if layout.startswith("{side}") else "data/MASKS"
    widths = hole_widths("dataset.root=data", f"mask.root={masks}", "mask.paired=true")
    assert widths == {name[0]: {int(name[0]) + 1} for name in train}
    cli("prepare", "data", "-o", "prepared", "--size", "32").succeeded()
    assert len([path for path in Path("prepared").rglob("*") if path.suffix in (".png", ".jpg")]) == 8


def test_masks_in_a_subfolder_of_the_photos_are_not_scored_as_photos():
    write_photos(Path("in"), ["a.png"], SIZE)
    save(stripe(5), Path("in/holes/a.png"))
    assert evaluate("baseline=mean", "images=in", "masks=in/holes")[1] == {"a.png": 5}


def test_every_command_reads_other_formats_and_counts_what_it_skips():
    write_photos(Path("data"), ["train/a.jfif", "train/b.avif", "val/c.gif", "val/d.ppm"], SIZE)
    Path("data/val/notes.txt").touch()
    assert sides("dataset.root=data") == [["a.jfif", "b.avif"], ["c.gif", "d.ppm"]]
    for command in (
        ["train", *QUICK, "dataset.root=data", "run_dir=run"],
        ["check", *QUICK, "dataset.root=data", "run_dir=checked"],
        ["evaluate", "baseline=mean", "images=data/val", "output=out"],
        ["prepare", "data", "-o", "prepared", "--size", "32"],
    ):
        assert "Skipped 1 of the files" in cli(*command).succeeded().output, command[0]


@pytest.fixture
def listed():
    for side, names in (("train", "abcd"), ("val", "efg")):
        write_photos(Path("data", side, "field"), [f"{name}.jpg" for name in names], SIZE, seed=len(side))
    Path("lists").mkdir()
    Path("lists/train.flist").write_text("".join(f"{Path.cwd()}/data/train/field/{name}.jpg\n" for name in "abc"))
    Path("lists/val.flist").write_text('"data\\val\\field\\e.jpg"\r\n./data/val/field/f.jpg\r\n')


@pytest.mark.parametrize(
    ("overrides", "train", "val"),
    [
        ("dataset.train_list=lists/train.flist dataset.val_list=lists/val.flist", "abc", "ef"),
        ("dataset.root=lists/train.flist dataset.val_list=lists/val.flist", "abc", "ef"),
        ("dataset.root=data dataset.train_list=lists/train.flist dataset.val_list=lists/val.flist", "abc", "ef"),
        ("dataset.root=data dataset.train_list=lists/train.flist", "abc", "efg"),
        ("dataset.root=data dataset.val_list=lists/val.flist", "abcd", "ef"),
        ("dataset.root=data/train dataset.val_list=lists/val.flist", "abcd", "ef"),
        ("dataset=places365 dataset.root=data dataset.train_list=lists/train.flist", "abc", "efg"),
    ],
)
def test_lists_serve_for_either_side(listed, overrides, train, val):
    assert sides(*overrides.split()) == [[f"{name}.jpg" for name in names] for names in (train, val)]


def test_places365s_own_list_finds_images_that_were_sorted_into_classes(listed):
    Path("places.txt").write_text("e.jpg 7\ng.jpg 12\n")
    assert sides("dataset=places365", "dataset.root=data", "dataset.val_list=places.txt")[1] == ["e.jpg", "g.jpg"]


def test_a_run_on_lists_resumes_is_evaluated_and_notices_an_edit(listed):
    save(stripe(6), Path("holes/one.png"))
    save(stripe(9), Path("holes/unlisted.png"))
    Path("lists/masks.flist").write_text("holes/one.png\n")
    options = "dataset.train_list=lists/train.flist", "dataset.val_list=lists/val.flist", "mask.root=lists/masks.flist"
    assert set().union(*hole_widths(*options).values()) == {6}
    command = ["train", *TINY, "model=ndmal", "dataset=folder", "mask=folder", *options, "run_dir=data/run"]
    cli(*command, "steps=1").succeeded()
    assert "Resuming" in cli(*command, "steps=2").succeeded().output
    own = read_json("data/run/results.json")["protocol_id"]
    assert evaluate("checkpoint=data/run")[0]["protocol_id"] == own
    assert evaluate("checkpoint=data/run", "images=lists/val.flist", output="listed")[0]["protocol_id"] == own
    Path("lists/train.flist").write_text("data/train/field/a.jpg\n")
    cli(*command, "steps=3").refused("other data", "3 images")


def test_a_photo_on_both_lists_is_not_trained_on(listed):
    Path("lists/val.flist").write_text("data/train/field/a.jpg\n")
    assert sides("dataset.root=lists/train.flist", "dataset.val_list=lists/val.flist") == [
        ["b.jpg", "c.jpg"],
        ["a.jpg"],
    ]


def test_a_dataset_needs_a_root_or_a_list():
    cli("train", *TINY, "dataset=folder").refused("dataset.root is not set", "train_list")


def test_a_format_1_run_that_took_masks_for_photos_keeps_its_split():
    write_photos(Path("data/images"), [f"{number}.png" for number in range(4)], SIZE)
    for number in range(4):
        save(stripe(number + 1), Path(f"data/masks/{number}.png"))
    command = ["train", *QUICK, "dataset.root=data", "run_dir=run"]
    assert "3 training and 1 validation" in cli(*command).succeeded().output

    everything = list_images(Path("data"))
    recorded = {"train": everything.select(np.arange(1, 8)), "val": everything.select([0])}
    record = {"format_version": 1, "rule": "a hash of the name, 0.1 to validation", "is_papers_split": False}
    record |= {side: {"images": len(files), "fingerprint": fingerprint(files)} for side, files in recorded.items()}
    Path("run/split.json").write_text(json.dumps(record))
    Path("run/validation_images.txt").write_text("images/0.png\n")
    Path("run/image_digests.npz").unlink()
    for steps in (2, 3):  # The first of these rewrites the record.
        assert "7 training and 1 validation" in cli(*command, f"steps={steps}").succeeded().output
