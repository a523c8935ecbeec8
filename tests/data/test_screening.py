"""Data that would give a wrong number in silence: label maps, narrow ranges, empty masks and earlier results."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from support import PLUGINS, QUICK, TINY, box_mask, cli, picture, pixels, read_json, save, write_photos

import inpaintlab
from inpaintlab import InpaintlabError
from inpaintlab.data.audit import empty_mask_problems
from inpaintlab.data.datasets import folder
from inpaintlab.data.recorded import RecordedSplit
from inpaintlab.data.splits import Split, photos_in
from inpaintlab.data.training_images import TrainingImages
from inpaintlab.images import screening
from inpaintlab.images.formats import SUFFIXES
from inpaintlab.inference.quantising import samples_of

FOLDER = "dataset=folder", "dataset.root=data"
LABELS = box_mask().point(lambda level: level // 17)


def tree(photo, label, count=4):
    for number in range(count):
        save(picture(seed=number), Path("data", photo.format(number)))
        save(LABELS, Path("data", label.format(number)))


@pytest.mark.parametrize(
    ("photo", "label", "right"),
    [
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png", "JPEGImages"),
        ("leftImg8bit/train/a/a_{}_leftImg8bit.png", "gtFine/train/a/a_{}_gtFine_labelIds.png", "leftImg8bit"),
        ("VOC2012/JPEGImages/{}.jpg", "VOC2012/SegmentationObject/{}.png", "VOC2012/JPEGImages"),
        ("images/training/{}.jpg", "annotations/training/{}.png", "images"),
    ],
)
def test_label_maps_beside_photos_are_refused_with_the_folder_to_name(photo, label, right):
    tree(photo, label)
    with pytest.raises(InpaintlabError, match=f"Which folder holds the photos.*images=.*data/{right},"):
        inpaintlab.evaluate("baseline=mean", "images=data")
    assert folder("data").problems() and not folder(f"data/{right}").problems()


def test_each_command_refuses_label_maps_but_a_run_that_has_begun_goes_on():
    tree("JPEGImages/{}.jpg", "SegmentationClass/{}.png")
    for command in (["train", *QUICK, *FOLDER], ["check", *QUICK, *FOLDER], ["prepare", "data", "-o", "out"]):
        cli(*command).refused("JPEGImages/, SegmentationClass/", "Which folder")
    cli("train", *QUICK, *FOLDER, "run_dir=run", setup=without_screening).succeeded()
    assert "Resuming" in cli("train", *QUICK, *FOLDER, "run_dir=run", "steps=3").succeeded().output


def without_screening():
    Split.problems = lambda _: []


def test_classes_with_the_same_file_names_stay_and_jpegs_are_not_opened(monkeypatch):
    write_photos(Path("data"), [f"{name}/{number}.png" for name in "ab" for number in range(3)])
    save(LABELS, Path("data/logos/other.png"))
    assert not folder("data").problems()
    monkeypatch.setattr(screening, "opened", None)
    assert not folder(str(write_photos(Path("places"), ["a/1.jpg", "a/2.jpg", "b/1.jpg", "b/2.jpg"]))).problems()


def scans(mode="L", name="{}.png", **options):
    """Write the same photos in 8 bits to eight/, and as 500 to 2,540 to data/."""
    for number in range(4):
        levels = np.asarray(picture(seed=number).convert(mode))
        save(levels, Path(f"eight/{number}.png"))
        Path("data").mkdir(exist_ok=True)
        path, values = Path("data", name.format(number)), levels * np.uint16(8) + 500
        if path.suffix == ".tif":
            tifffile.imwrite(path, values, **options)
        else:
            save(values, path)


@pytest.mark.parametrize("form", [{}, {"mode": "RGB", "name": "{}.tif"}, {"name": "{}.tif", "byteorder": ">"}])
def test_a_narrow_range_is_refused_until_it_is_named(form):
    scans(**form)
    with pytest.raises(InpaintlabError, match=r"run only from \d+ to \d+, of 65535.*value_range="):
        inpaintlab.evaluate("baseline=mean", "images=data")
    deep = inpaintlab.evaluate("baseline=mean", "images=data", "value_range=[500,2540]")
    plain = inpaintlab.evaluate("baseline=mean", "images=eight")
    assert (deep["protocol_id"], deep["metrics"]) == (plain["protocol_id"], plain["metrics"])


@pytest.mark.parametrize(
    ("images", "bounds", "cause"),
    [("data", "[500,900]", "outside value_range"), ("data", "[9,1]", "rising"), ("eight", "[0,99]", "have 8")],
)
def test_a_range_that_cannot_be_honoured_is_refused(images, bounds, cause):
    scans()
    with pytest.raises(InpaintlabError, match=cause):
        inpaintlab.evaluate("baseline=mean", f"images={images}", f"value_range={bounds}")


def test_one_range_serves_every_command():
    scans()
    train = "train", *TINY, "model=ndmal", "recipe=reconstruction", "steps=1", "dataset=folder"
    cli(*train, "dataset.root=data", "run_dir=deep").refused("value_range")
    for steps in (1, 2):
        cli(*train, "dataset.root=data", "dataset.value_range=[500,2540]", "run_dir=deep", f"steps={steps}").succeeded()
    cli(*train, "dataset.root=eight", "run_dir=plain", "steps=2").succeeded()
    metrics = read_json("plain/results.json")["metrics"]
    assert read_json("deep/results.json")["metrics"] == metrics == inpaintlab.evaluate("checkpoint=deep")["metrics"]
    deep, plain = (inpaintlab.evaluate("checkpoint=deep", f"images={name}") for name in ("data", "eight"))
    assert deep["metrics"] == plain["metrics"]

    predict = "predict", "deep", "data/0.png", save(box_mask(), Path("mask.png")), "-o", "filled.png"
    assert "--value-range" in cli(*predict).succeeded().output
    cli(*predict, "--value-range", "500,2540").succeeded()
    inpainter, known = inpaintlab.load("deep"), np.asarray(box_mask()) == 0
    assert np.abs((pixels("filled.png") - 500) / 2040 - inpainter(pixels("eight/0.png") / 255, "mask.png")).max() < 1e-3
    assert np.array_equal(pixels("filled.png")[known], pixels("data/0.png")[known])
    assert np.array_equal(pixels("filled.png"), inpainter(pixels("data/0.png"), "mask.png", value_range=(500, 2540)))

    cli("prepare", "data", "-o", "out", "--size", "40").refused("--value-range")
    cli("prepare", "data", "-o", "out", "--size", "40", "--value-range", "500,2540").succeeded()
    (held_out,) = Path("out/val").iterdir()
    assert np.array_equal(pixels(held_out)[..., 0], pixels(f"eight/{held_out.name}"))


@pytest.fixture
def labelled():
    """Only the validation photo's mask has the label 9, and only the last training photo's has 3."""
    write_photos(Path("data"), ["train/a.png", "train/b.png", "val/c.png"], (48, 40))
    for name, label in (("a", 15), ("b", 3), ("c", 9)):
        save(np.asarray(box_mask()) // 255 * np.uint8(label), Path(f"holes/{name}.png"))
    return *FOLDER, "mask=folder", "mask.root=holes"


@pytest.mark.parametrize("command", ["check", "train"])
def test_labels_that_no_mask_has_are_refused(labelled, command):
    cli(command, *QUICK, *labelled, "mask.labels=[7]").refused("mask.labels=[7]", "nothing to learn")


@pytest.mark.parametrize(
    ("overrides", "is_empty"),
    [
        ("mask.labels=[3]", False),
        ("mask.labels=[9]", False),
        ("mask.labels=[9] mask.paired=true", True),
        ("mask=mixture mask.regimes=[large,folder] mask.labels=[7]", True),
        ("mask.root=blank", True),
    ],
)
def test_any_set_of_training_masks_needs_a_hole(labelled, overrides, is_empty):
    save(np.zeros((9, 9), np.uint8), Path("blank/a.png"))
    data = inpaintlab.build_datamodule(*TINY, *labelled, *overrides.split(), config_dir=PLUGINS)
    assert bool(empty_mask_problems(data.training_set)) == is_empty


@pytest.mark.parametrize("output", ["data/val/filled", "data/val", "data/train/filled"])
def test_results_of_predict_among_photos_are_left_out_and_counted(trained, output):
    write_photos(Path("data"), ["train/a.jpg", "val/b.jpg", "val/c.jpg"], (48, 40))
    cli("predict", trained["ndmal"], "data/val", save(box_mask(), Path("mask.png")), "-o", output).succeeded()
    split = folder("data")
    assert (len(split.train), len(split.val)) == (1, 2) and "2 results of `predict`" in split.summary()
    assert inpaintlab.evaluate("baseline=mean", "images=data")["n"] == 3

    earlier = Split("", False, lambda: photos_in(Path("data/train")), lambda: photos_in(Path("data/val")))
    earlier.keeps_results, recorded = True, RecordedSplit(Path("run"))
    recorded.write(earlier, TrainingImages.unknown(), SUFFIXES)
    found = recorded.find(split, Path("data"))
    assert len(found.train) + len(found.val) == 5


@pytest.mark.parametrize("mask", ["masks/{}.png", "images/{}_mask001.png"])
def test_8_bits_are_calibrated_on_photos_only(mask):
    tree("images/{}.png", mask)
    assert len(samples_of(Path("data"), 32)) == 4
    shutil.rmtree("data")
    tree("JPEGImages/{}.jpg", "SegmentationClass/{}.png")
    with pytest.raises(InpaintlabError, match="Which folder"):
        samples_of(Path("data"), 32)
