"""Training holes that avoid objects, scores against clean photos, and merged masks."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio
from support import QUICK, box_mask, cli, picture, pixels, read_csv, save

import inpaintlab
from inpaintlab import InpaintlabError

DATA = "dataset=folder", "dataset.root=photos"
BOXES = (20, 10, 50, 40), (70, 5, 71, 60)  # The second is a wire, thinner than a pixel of the crop.


@pytest.fixture(autouse=True)
def objects():
    """Grey photos, each with two red objects that have a mask each."""
    for side, count in (("train", 4), ("val", 2)):
        for number in range(count):
            photo = save(
                picture((96, 80), [len(side), number]).convert("L").convert("RGB"), Path(f"clean/{side}/{number}.png")
            )
            photo = Image.open(photo)
            for place, box in enumerate(BOXES):
                photo.paste((255, 0, 0), box)
                save(box_mask((96, 80), box), Path(f"objects/{side}/{number}_mask{place}.png"))
            save(photo, Path(f"photos/{side}/{number}.png"))


@pytest.mark.parametrize("options", [[], ["zoom=3", "augment=geometric"], ["crop=native", "mask=border"]])
def test_no_hole_holds_a_trace_of_an_object(options):
    def redness(*avoid):
        samples = inpaintlab.build_datamodule(*DATA, "image_size=32", *options, *avoid).training_set
        drawn = [samples.sample(position % 4, position) for position in range(60)]
        assert np.mean([hole.mean() for _, hole, _ in drawn]) > 0.15
        return max(np.ptp(image[hole], axis=1).max(initial=0) for image, hole, _ in drawn)

    assert redness("mask.avoid=objects") <= 3 and redness() > 200


def test_the_objects_masks_belong_to_the_run():
    train = "train", *QUICK, *DATA, "run_dir=run"
    output = cli(*train, "mask.avoid=objects").succeeded().output
    assert "learns to restore" not in output and "stay off the objects" in output
    shutil.move("objects", "moved")
    assert "Resuming" in cli(*train, "mask.avoid=moved", "steps=3").succeeded().output
    save(box_mask((96, 80)), Path("moved/train/0_mask0.png"))
    cli(*train, "mask.avoid=moved", "steps=4").refused("holds other files")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("mask.avoid=objects mask=folder mask.root=objects mask.paired=true", "excludes mask.paired"),
        ("mask.avoid={root:objects,band:3}", "mask.avoid takes a folder"),
        ("mask.avoid={root:objects,hole:black}", "invert"),
        ("mask.avoid=objects/val", "no mask for 2 of 4"),
        ("mask.avoid=absent", "absent"),
        ("mask=folder mask.root=objects mask.merge=true", "needs mask.paired=true"),
        ("mask=border mask.widths=[0.2,0.6]", "mask.widths is"),
    ],
)
def test_bad_settings_are_refused(options, words):
    cli("train", *QUICK, *DATA, *options.split()).refused(words)


@pytest.mark.parametrize("command", ["train", "check"])
def test_paired_masks_say_once_what_they_teach(command):
    output = cli(command, *QUICK, *DATA, "mask=folder", "mask.root=objects", "mask.paired=true").succeeded().output
    assert output.count("learns to restore what is under the masks") == 1


def test_merged_masks_are_one_hole_in_training_and_in_predict(trained):
    both = np.any([np.asarray(box_mask((96, 80), box)) for box in BOXES], 0)
    paired = (
        "mask=folder",
        "mask.root=objects",
        "mask.paired=true",
        "mask.merge=true",
        "image_size=[80,96]",
        "flip=false",
    )
    assert np.array_equal(inpaintlab.build_datamodule(*DATA, *paired).training_set.sample(0, 0)[1], both)
    cli("predict", trained["ndmal"], "photos/val", "objects/val", "--merge", "-o", "out").succeeded()
    assert sorted(path.name for path in Path("out").iterdir()) == ["0.png", "1.png"]
    assert np.array_equal(pixels("out/1.png"), inpaintlab.load(trained["ndmal"])(pixels("photos/val/1.png"), both))
    cli("predict", trained["ndmal"], "photos/val", "objects/val/0_mask0.png", "--merge", "-o", "o").refused(
        "--merge needs"
    )


def test_a_fill_is_scored_against_the_clean_photo_and_made_without_it(trained):
    shadowed = pixels("photos/val/0.png")
    shadowed[50:60, 20:50] //= 2
    save(shadowed, Path("photos/val/0.png"))
    test = f"checkpoint={trained['ndmal']}", "images=photos/val", "masks=objects/val", "merge=true"
    results = inpaintlab.evaluate(*test, "clean=clean/val", "output=scores")
    cli("predict", trained["ndmal"], "photos/val", "objects/val", "--merge", "-o", "out").succeeded()
    expected = [peak_signal_noise_ratio(pixels(f"clean/val/{n}.png"), pixels(f"out/{n}.png")) for n in range(2)]
    assert [float(row["psnr"]) for row in read_csv("scores/per_image.csv")] == pytest.approx(expected, abs=1e-3)
    assert results["protocol_id"] != inpaintlab.evaluate(*test)["protocol_id"]

    save(picture(), Path("clean/val/1.png"))
    with pytest.raises(InpaintlabError, match=r"clean/val/1\.png is 48×40"):
        inpaintlab.evaluate(*test, "clean=clean/val")
    with pytest.raises(InpaintlabError, match="needs images=DIR and masks=DIR"):
        inpaintlab.evaluate(*test[:2], "clean=clean/val")
