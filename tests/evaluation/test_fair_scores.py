"""No leak by default, and every hole is scored."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from skimage.metrics import peak_signal_noise_ratio
from support import QUICK, box_mask, cli, picture, pixels, psnr_rows, read_csv, read_json, save, write_photos

ALLOW = "allow_class=troublesome.Troublesome"
TRAIN = ["train", *QUICK, "dataset=folder", "dataset.root=data", "run_dir=run"]
NAMES = [f"{index}.png" for index in range(20)]


def evaluate(*overrides, output="scores"):
    text = cli("evaluate", ALLOW, *overrides, f"output={output}").succeeded().output
    return read_json(f"{output}/results.json"), text


def validation_images(run="run"):
    return Path(run, "validation_images.txt").read_text().split()


@pytest.mark.parametrize("form", ["copies", "link", "folders", "list"])
def test_duplicates_of_validation_files_are_left_out_and_counted(form):
    first = write_photos(Path("data/train" if form == "folders" else "data/2024"), NAMES)
    options = ["dataset.val_fraction=0.3"]
    if form == "link":
        Path("data/latest").symlink_to("2024")
    else:
        write_photos(Path("data/val" if form == "folders" else "data/again"), NAMES[:8])
    if form == "list":
        Path("list.txt").write_text("again/0.png\nagain/1.png")
        options = ["dataset.val_list=list.txt"]
    output = cli(*TRAIN, *options).succeeded().output
    base = Path("data/val" if form == "folders" else "data")
    held_out = [base / name for name in validation_images()]
    others = [path for folder in first.parent.iterdir() for path in folder.iterdir() if path not in held_out]
    twins = sum(path.read_bytes() in [held.read_bytes() for held in held_out] for path in others)
    split = read_json("run/split.json")
    assert (split["duplicates"], split["train"]["images"]) == (twins, len(others) - twins) and twins
    assert f"{twins} training files are duplicates" in output and read_json("run/results.json")["trained_on"] == 0


def test_an_official_split_stays_as_published_and_its_duplicates_are_counted():
    write_photos(Path("data/data_256"), NAMES)
    write_photos(Path("data/val_256"), NAMES[:3])
    output = cli(*TRAIN, "dataset=places365").succeeded().output
    assert read_json("run/split.json")["train"]["images"] == 20 and "trained on 3 of the 3" in output
    assert "stay in this official split" in cli("prepare", "data", "-o", "out", "--size", "32").succeeded().output
    cli("check", *TRAIN[1:], "dataset=places365", "dataset.root=out", "run_dir=new").refused(
        "3 training images are identical"
    )


@pytest.mark.parametrize(("train", "val"), [("Train", "Test"), ("TRAINING", "Validation"), ("train2017", "val2017")])
def test_a_users_split_is_kept_and_printed(train, val):
    write_photos(Path("data", train), NAMES[:9])
    write_photos(Path("data", val), NAMES[:4], seed=1)
    assert (
        f"9 training and 4 validation images, split by the folders {train} and {val}" in cli(*TRAIN).succeeded().output
    )


@pytest.mark.parametrize("train", ["train", "Train"])
def test_a_list_on_a_split_root_trains_on_the_training_folder_alone(train):
    for seed, side in enumerate((train, "val", "test")):
        write_photos(Path("data", side), NAMES[:5], seed=seed)
    Path("list.txt").write_text(f"val/0.png\ntest/1.png\n{train}/2.png")
    assert "4 training and 3 validation" in cli(*TRAIN, "dataset.val_list=list.txt").succeeded().output


def test_evaluate_finds_the_recorded_validation_images_or_refuses():
    write_photos(Path("data"), NAMES)
    Path("list.txt").write_text("0.png\n1.png\n2.png")
    cli(*TRAIN, "dataset.val_list=list.txt").succeeded()
    own = read_json("run/results.json")
    Path("list.txt").write_text("5.png\n6.png\n7.png")
    assert evaluate("checkpoint=run")[0]["protocol_id"] == own["protocol_id"]
    cli(*TRAIN, "dataset.val_list=list.txt").refused("val side", "restart=true")

    Path("data/sorted").mkdir()
    for old, new in zip(NAMES, NAMES[::-1]):
        Path("data", old).rename(f"data/sorted/{new}")
    results, _ = evaluate("checkpoint=run")
    assert (results["protocol"]["images"], results["trained_on"]) == (own["protocol"]["images"], 0)
    save(picture(seed=9), Path("data/sorted/19.png"))
    cli("evaluate", ALLOW, "checkpoint=run").refused("no longer holds all the validation images", "images=DIR")


def test_another_dataset_is_scored_on_its_own_validation_split_even_if_that_holds_the_runs(photos, trained):
    save(picture(seed=9), shutil.copytree(photos, Path("larger")) / "val/new.png")
    assert evaluate(f"checkpoint={trained['ndmal']}", "dataset=folder", "dataset.root=larger")[0]["n"] == 8


def test_scored_images_that_were_trained_on_are_counted_everywhere():
    write_photos(Path("data"), NAMES)
    cli(*TRAIN).succeeded()
    trained = 20 - len(validation_images())
    write_photos(Path("copy"), [f"renamed-{name}" for name in NAMES])
    results, text = evaluate("checkpoint=run/checkpoints/last.ckpt", "images=copy")
    assert results["trained_on"] == trained and f"trained on {trained} of the 20" in text
    assert f"trained on {trained} of the 20" in cli("report", "scores", "-o", "out").succeeded().output
    assert psnr_rows("out")["troublesome"]["trained_on"] == str(trained)

    write_photos(Path("other"), NAMES, seed=1)
    cli(*TRAIN, "dataset.root=other", "init_from=run", "run_dir=child").succeeded()
    cli(*TRAIN, "dataset.val_fraction=0.6", "init_from=child", "run_dir=grandchild").succeeded()
    leaked = set(validation_images("grandchild")) - set(validation_images())
    assert read_json("grandchild/results.json")["trained_on"] == len(leaked) > 0

    shutil.copy("run/weights.safetensors", "bare.safetensors")
    assert (
        "training images are not all known" in evaluate("checkpoint=bare.safetensors", "images=copy", output="bare")[1]
    )


def tree(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def test_prepare_run_again_equals_a_fresh_one():
    write_photos(Path("data"), [*NAMES[:8], "sub/only.png"])
    save(pixels("data/3.png"), Path("data/same-pixels.bmp"))
    Path("list.txt").write_text("0.png\n1.png")
    command = "prepare", "data", "--size", "16", "--val-list", "list.txt", "-o"
    cli(*command, "out").succeeded()
    Path("list.txt").write_text("2.png\n3.png")
    shutil.rmtree("data/sub")
    save(picture(seed=9), Path("data/5.png"))
    for name in ("out", "fresh"):
        assert "1 training images are duplicates" in cli(*command, name).succeeded().output
    assert tree("out") == tree("fresh")
    assert sorted(path.stem for path in Path("out/train").iterdir()) == list("014567")
    save(picture(), Path("out/train/mine.jpg"))
    cli(*command, "out").refused("train/mine.jpg")
    assert Path("out/train/mine.jpg").exists()


def test_photos_with_their_own_masks_are_scored_whole_as_predict_fills_them(trained):
    shapes = [((160, 90), (2, 5, 20, 40)), ((50, 140), (10, 120, 40, 138)), ((64, 64), (20, 20, 30, 30))]
    for index, (size, box) in enumerate(shapes):
        save(picture(size, index), Path(f"images/{index}.png"))
        save(box_mask(size, box), Path(f"masks/{index}.png"))
    own = f"checkpoint={trained['ndmal']}", "images=images", "masks=masks"
    results, _ = evaluate(*own)
    cli("predict", trained["ndmal"], "images", "masks", "-o", "filled").succeeded()
    expected = [peak_signal_noise_ratio(pixels(f"images/{n}.png"), pixels(f"filled/{n}.png")) for n in range(3)]
    assert [float(row["psnr"]) for row in read_csv("scores/per_image.csv")] == pytest.approx(expected, abs=0.01)
    assert evaluate("predictions=filled", *own[1:], output="theirs")[0]["protocol_id"] == results["protocol_id"]

    evaluate(*own, "image_size=32", output="small")
    ratios = [[float(row["hole_ratio"]) for row in read_csv(f"{name}/per_image.csv")] for name in ("small", "scores")]
    assert ratios[0] == pytest.approx(ratios[1], abs=0.01) and min(ratios[0]) > 0
    cli("evaluate", *own, "protocol.composited=false").refused("no raw output")


def test_a_speck_survives_the_resizing():
    save(picture((128, 128)), Path("images/a.png"))
    save(box_mask((128, 128), (4, 4, 5, 5)), Path("masks/a.png"))
    results, _ = evaluate("baseline=mean", "images=images", "masks=masks", "image_size=16")
    assert (results["n"], results["empty_masks"]) == (1, 0) and results["metrics"]["psnr"] < 60


def test_empty_masks_are_left_out_and_the_originals_are_flagged():
    write_photos(Path("images"), NAMES[:5], (48, 40))
    for index in range(5):
        save(box_mask() if index else Image.new("L", (48, 40)), Path(f"masks/{index}.png"))
    results, text = evaluate("baseline=telea", "images=images", "masks=masks")
    assert (results["n"], results["empty_masks"]) == (4, 1) and "1 empty masks are left out" in text

    flattering, text = evaluate("predictions=images", "images=images", "masks=masks", output="originals")
    assert flattering["flagged"] == NAMES[1:5] and "identical to the original" in text
    report = cli("report", "scores", "originals", "-o", "out").succeeded().output
    assert "1 empty masks are left out" in report and "identical to the original" in report

    Path("images/0.png").unlink()
    without, _ = evaluate("baseline=telea", "images=images", "masks=masks")
    assert (without["metrics"], without["protocol_id"]) == (results["metrics"], results["protocol_id"])
    save(Image.new("L", (48, 40)), Path("blank/0.png"))
    cli("evaluate", "baseline=mean", "images=images", "protocol.masks=[folder]", "protocol.mask_root=blank").refused(
        "is empty"
    )


def test_inverted_masks_are_refused_as_check_refuses_them(photos):
    for index in range(7):
        save(ImageOps.invert(box_mask()), Path(f"masks/v{index}.png"))
    train, score = [*TRAIN, f"dataset.root={photos}"], ["evaluate", "baseline=mean", f"images={photos}/val"]
    for command in (
        [*train, "mask=folder", "mask.root=masks"],
        [*train, "mask=mixture", "mask.regimes=[center,folder]", "mask.root=masks"],
        [*train, "protocol.masks=[nvidia]", "protocol.mask_root=masks"],
        [*score, "masks=masks"],
    ):
        cli(*command).refused("likely inverted", "allow_large_holes=true")
    cli(*score, "masks=masks", "hole=black").succeeded()
    cli(*train, "mask=folder", "mask.root=masks", "allow_large_holes=true").succeeded()


def write_pairs(size=(32, 32)):
    for seed, side in enumerate(("train", "val")):
        write_photos(Path("data", side), NAMES[:4], size, seed)
        for index in range(4):
            save(box_mask(size, (0, 0, size[0] * (index + 1) // 8, size[1])), Path(f"masks/{side}/{index}.png"))


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ("mask=folder", (64, 32)),
        ("mask=folder protocol.masks=[folder] protocol.mask_root=masks/val", (32, 32)),
        ("mask=mixture mask.regimes=[folder,center]", (32, 32)),
    ],
)
def test_paired_masks_drive_validation(options, size):
    write_pairs(size)
    cli(*TRAIN, *options.split(), "mask.root=masks", "mask.paired=true").succeeded()
    assert [float(row["hole_ratio"]) for row in read_csv("run/per_image.csv")] == [1 / 8, 2 / 8, 3 / 8, 4 / 8]
    own = read_json("run/results.json")
    assert float(read_csv("run/metrics.csv")[-1]["val/psnr"]) == own["metrics"]["psnr"]
    assert evaluate("checkpoint=run")[0]["protocol_id"] == own["protocol_id"]


def test_chosen_masks_stay_and_photos_without_masks_get_drawn_ones():
    write_pairs()
    paired = [*TRAIN, "mask=folder", "mask.root=masks", "mask.paired=true"]
    cli(*paired, "protocol.masks=[large]").succeeded()
    shutil.rmtree("masks/val")
    assert "uses the masks large instead" in cli(*paired, "run_dir=bare").succeeded().output
    assert read_json("run/results.json")["protocol_id"] == read_json("bare/results.json")["protocol_id"]


def test_within_a_mixture_each_image_gets_its_own_mask():
    from inpaintlab import build_mask_sampler
    from inpaintlab.data.training_set import TrainingSet
    from inpaintlab.images.listing import list_images

    write_pairs()
    masks = build_mask_sampler("mixture", "mask.regimes=[folder,center]", "mask.root=masks", "mask.paired=true")
    samples = TrainingSet(list_images(Path("data/train")), masks, 32, seed=0)
    holes = [samples.sample(2, position)[1] for position in range(40)]
    own = [hole for hole in holes if hole[0].any()]
    assert 10 < len(own) < 30 and {float(np.mean(hole)) for hole in own} == {3 / 8}


@pytest.mark.parametrize("damaged", ["photo", "mask"])
def test_a_corrupt_file_of_the_final_test_is_found_before_training(damaged):
    write_pairs()
    command = [*TRAIN, "mask=folder", "mask.root=masks", "mask.paired=true", "val_images=1"]
    cli(*command).succeeded()
    for index in (1, 3):
        path = Path("data" if damaged == "photo" else "masks", f"val/{index}.png")
        path.write_bytes(path.read_bytes()[:60])
    cli(*command, "run_dir=new").refused("val/1.png", "val/3.png")
    assert not Path("new/checkpoints").exists()
    for index in (1, 3):
        Path(f"data/val/{index}.png").unlink()
    assert "at step 2, on" in cli(*command, "allow_changed_data=true").succeeded().output
    assert read_json("run/results.json")["n"] == 2
