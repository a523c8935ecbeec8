"""Which files are photos, and which masks are theirs."""

from itertools import compress
from pathlib import Path

import numpy as np
import pytest
from support import box_mask, cli, picture, pixels, save, write_photos

from inpaintlab import InpaintlabError
from inpaintlab.images.layouts import images_and_masks
from inpaintlab.images.listing import list_images
from inpaintlab.images.pairing import NamePair, Partners
from inpaintlab.masks import MaskFolder
from inpaintlab.runs import migrate


def tree(photos, masks):
    """Each mask has a hole of its own."""
    write_photos(Path(), photos, (48, 40))
    for index, name in enumerate(masks):
        save(box_mask(box=(4 * index, 8, 4 * index + 9, 30)), Path(name))


def assert_filled(expected):
    """`expected` gives each result's photo and mask."""
    assert sorted(str(path.relative_to("out")) for path in Path("out").rglob("*.*")) == sorted(expected)
    for name, (photo, mask) in expected.items():
        assert np.array_equal((pixels(f"out/{name}") != pixels(photo)).any(2), pixels(mask) > 0), name


LAYOUTS = {
    "lama": (
        ["d", "d"],
        {
            "a_mask001.png": ("d/a.jpg", "d/a_mask001.png"),
            "a_mask002.png": ("d/a.jpg", "d/a_mask002.png"),
            "a_mask010.png": ("d/a.jpg", "d/a_mask010.png"),
            "sub/b.png": ("d/sub/b.png", "d/sub/b_mask002.png"),
        },
    ),
    "two folders": (
        ["i", "m"],
        {
            "a.png": ("i/a.png", "m/a.png"),
            "a_mask1.png": ("i/a.png", "m/a_mask1.png"),
            "b.png": ("i/b.png", "m/b-mask.png"),
        },
    ),
    "a photo of a mask": (
        ["i", "m"],
        {"woman.png": ("i/woman.jpg", "m/woman.png"), "woman_mask.png": ("i/woman_mask.jpg", "m/woman_mask.png")},
    ),
    "mat": (
        ["d/images", "d/masks", "--pair", "test*:mask*"],
        {f"test{n}.png": (f"d/images/test{n}.jpg", f"d/masks/mask{n}.png") for n in (1, 2, 11)},
    ),
    "mat's root": (
        ["d", "d", "--pair", "test*:mask*"],
        {"images/test1.png": ("d/images/test1.jpg", "d/masks/mask1.png")},
    ),
    "deepfill": (
        ["d", "d", "--pair", "*_input:*_mask"],
        {f"case{n}_input.png": (f"d/case{n}_input.png", f"d/case{n}_mask.png") for n in (1, 10)},
    ),
    "one side bare": (["d", "d", "--pair", "*:hole_*"], {"a.png": ("d/a.png", "d/hole_a.png")}),
    "root": (["d", "d"], {"Images/x/1.png": ("d/Images/x/1.jpg", "d/MASKS/x/1.png")}),
    "a photo of a mask, in a root": (
        ["d", "d"],
        {f"images/{name}.png": (f"d/images/{name}.jpg", f"d/masks/{name}.png") for name in ("woman", "woman_mask")},
    ),
    "root and masks": (["d", "d/masks"], {"images/1.png": ("d/images/1.png", "d/masks/1.png")}),
    "images and root": (["d/images", "d"], {"1.png": ("d/images/1.png", "d/masks/1.png")}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_result_for_each_mask(trained, layout):
    arguments, expected = LAYOUTS[layout]
    tree(*(list(dict.fromkeys(side)) for side in zip(*expected.values())))
    outcome = cli("predict", trained["ndmal"], *arguments, "-o", "out").succeeded()
    assert_filled(expected)
    assert "Skipped" not in outcome.output and "match no photo" not in outcome.output


def test_what_is_not_paired_is_counted(trained):
    tree(["d/case1_input.png", "d/case1_raw.png", "d/case1_output.png"], ["d/case1_mask.png", "d/case2_mask.png"])
    command = "predict", trained["ndmal"], "d", "d", "-o", "out"
    cli(*command).refused("has no mask", "--pair")
    cli(*command, "--pair", "input").refused("one *")
    cli(*command, "--pair", "test*:*_mask").refused("named like test*")
    output = cli(*command, "--pair", "*_input:*_mask").succeeded().output
    assert "2 not named like *_input" in output and "match no photo: case2_mask.png" in output


def test_a_copy_of_the_photo_is_no_second_mask():
    tree(["i/a.png", "lama/a.png"], ["lama/a_mask000.png"])
    matches = Partners(list_images(Path("lama")), "mask").all_of("a.png", Path("i/a.png"))
    assert matches == [("a.png", Path("lama/a_mask000.png"), ())]


def test_masks_that_differ_only_in_suffix_are_ambiguous():
    tree(["i/a.jpg"], ["m/a.png", "m/a.bmp"])
    with pytest.raises(InpaintlabError, match="differ only in suffix"):
        Partners(list_images(Path("m")), "mask").all_of("a.jpg", Path("i/a.jpg"))


def test_a_photo_is_not_its_own_mask():
    tree(["d/a.png", "d/b.png"], ["d/a_mask7.png"])
    files = list_images(Path("d"))
    with pytest.raises(InpaintlabError, match=r"no mask for 1 of 2 images: b\.png"):
        Partners(files, "mask").require_all(files.photos())


@pytest.mark.parametrize(("images", "masks"), [("images", "masks"), ("Images", "MASKS"), ("img", "Mask")])
@pytest.mark.parametrize("side", ["", "train/"])
def test_masks_beside_images_are_no_photos(images, masks, side):
    photos = [f"{side}{images}/{index}.jpg" for index in range(3)]
    holes = [f"{side}{masks}/{index}.png" for index in range(3)]
    tree([f"d/{name}" for name in (*photos, f"{side}results/0.png")], [f"d/{name}" for name in holes])
    files = list_images(Path("d"))
    assert files.photos().names() == photos and files.masks().names() == holes
    assert sorted(files.photos().skipped().values()) == [1, 3]
    assert images_and_masks(Path("d", side)) == (Path("d", side, images), Path("d", side, masks))
    for folder in (Path("d", side), Path("d", side, images)):
        listing = list_images(folder).photos()
        partners = MaskFolder("d", paired=True).partners(folder.name)
        assert [partners.only(listing.name(row), listing.path(row)) for row in range(3)] == [
            Path("d", n) for n in holes
        ]


def test_a_class_of_photos_named_mask_stays():
    names = ["image/1.jpg", "mask/1.jpg", "zebra/1.jpg"]
    assert list_images(write_photos(Path("d"), names)).photos().names() == names


def test_a_mask_folder_pairs_by_a_pattern():
    tree(["d/case1_input.png", "d/case1_raw.png"], ["d/case1_mask.png", "d/case1_mask2.png"])
    masks = MaskFolder("d", paired=True, pair="*_input:*_mask")
    photos = NamePair(masks.pair).photos(list_images(Path("d")))
    assert masks.files.names() == ["case1_mask.png", "case1_mask2.png"] and photos.names() == ["case1_input.png"]
    assert [match.name for match in masks.partners("").all_of(photos.name(0), photos.path(0))] == masks.files.names()


def test_format_1_runs_keep_their_listing():
    photos = ["d/images/a.png", "d/images/new.gif", "d/images/w.jpg", "d/images/w_mask.jpg"]
    tree(photos, ["d/masks/a.png", "d/images/new_mask.png", "d/images/a_mask000.png"])
    save(picture(), Path("d/other/b.png"))
    names = list_images(Path("d")).names()
    assert list(compress(names, migrate.are_photos(names))) == [
        "images/a.png",
        "images/new_mask.png",
        "images/w.jpg",
        "masks/a.png",
        "other/b.png",
    ]
    assert [f"d/{name}" for name in list_images(Path("d")).photos().names()] == photos
