"""The one rule that finds the hole in a mask."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFilter, ImageOps
from support import box_mask, cli, picture, pixels, save
from torchvision.transforms.functional import to_tensor

import inpaintlab
from inpaintlab import InpaintlabError
from inpaintlab.images.arrays import read_mask
from inpaintlab.images.holes import read_hole
from inpaintlab.images.mask_rule import MaskRule

BOX = np.asarray(box_mask()) > 0
VOC = [(0, 0, 0), (128, 0, 0), (0, 128, 0), (0, 0, 128), (224, 224, 192)]
SAMPLER = inpaintlab.build_mask_sampler("small")


def hole_in(image, name="mask.png", hole="white", labels=None, **options):
    return read_hole(save(image, Path(name), **options), MaskRule.of(hole, labels))


def with_alpha(image, alpha):
    image = Image.new("RGB", alpha.size, image) if isinstance(image, str) else image.convert("RGB")
    image.putalpha(alpha)
    return image


def paletted(labels, colours=VOC):
    image = Image.fromarray(labels)
    image.putpalette([channel for colour in colours for channel in colour])
    return image


def objects():
    """Three labels, of which the first has an outline of a fourth."""
    labels = np.zeros((96, 96), np.uint8)
    cv2.circle(labels, (28, 28), 18, 4, -1)
    cv2.circle(labels, (28, 28), 16, 1, -1)
    cv2.circle(labels, (70, 66), 15, 2, -1)
    labels[66:88, 9:35] = 3
    return labels


ERASED = ImageOps.invert(box_mask())
STRIPED = box_mask(box=(0, 1, 48, 40))
FORMS = {
    "grey.png": box_mask(),
    "jpeg.jpg": box_mask(),
    "rgb.png": box_mask().convert("RGB"),
    "opaque.png": box_mask().convert("RGBA"),
    "bit.png": box_mask().convert("1"),
    "palette.gif": box_mask().convert("P"),
    "zero_one.png": box_mask().point(lambda level: level // 255),
    "three.png": box_mask().point(lambda level: level // 80),
    "faded.png": box_mask().point(lambda level: 20 + level * 0.8),
    "deep.png": Image.fromarray(BOX * np.uint16(65535)),
    "float.tif": Image.fromarray(BOX * np.float32(0.9)),
    "soft.png": box_mask().filter(ImageFilter.GaussianBlur(0.5)),
    "red.png": ImageOps.colorize(box_mask(), "black", "red"),
    "navy.png": ImageOps.colorize(box_mask(), "black", "navy"),
    "first_channel.png": ImageOps.colorize(box_mask(), "black", (1, 0, 0)),
    "viridis.png": ImageOps.colorize(box_mask(), (68, 1, 84), (253, 231, 36)),
    "white_on_navy.png": ImageOps.colorize(box_mask(), "navy", "white"),
    "red_on_white.png": ImageOps.colorize(box_mask(), "white", "red"),
    "red_on_white.jpg": ImageOps.colorize(box_mask(), "white", "red"),
    "yellow_on_white.png": ImageOps.colorize(box_mask(), "white", "yellow"),
    "blue_on_white.png": ImageOps.colorize(box_mask(), "white", "blue"),
    "grey_on_white.png": ImageOps.colorize(box_mask(), "white", "grey"),
    "white_paint.png": with_alpha("white", box_mask()),
    "black_paint.png": with_alpha("black", box_mask()),
    "faint_paint.png": with_alpha("red", box_mask().point(lambda level: level // 3)),
    "erased_black.png": with_alpha("black", ERASED),
    "erased_white.png": with_alpha("white", ERASED),
    "erased_photo.png": with_alpha(picture(), ERASED),
    "transparent_row.png": with_alpha(box_mask(), STRIPED),
    "translucent.png": with_alpha(box_mask(), Image.new("L", (48, 40), 100)),
}


@pytest.mark.parametrize("name", FORMS)
def test_masks_as_people_save_them(name):
    assert np.array_equal(hole_in(FORMS[name], name), BOX)


def test_black_holes():
    assert np.array_equal(hole_in(ERASED, hole="black"), BOX) and np.array_equal(hole_in(ERASED), ~BOX)
    for name in ("red_on_white.png", "black_paint.png", "erased_black.png"):
        assert np.array_equal(hole_in(FORMS[name], hole="black"), BOX)


COLOURS = {
    "numbers": np.array([0, 1, 2, 3, 255], np.uint8),
    "greys": np.array([0, 15, 60, 60, 15], np.uint8),
    "instances": np.array([0, 1, 300, 26001, 26002], np.uint16),
    "no zero": np.array([2, 1, 1, 1, 3], np.uint8),
    "voc": np.array(VOC, np.uint8),
    "on black": np.array([(0, 0, 0), (255, 0, 0), (0, 0, 255), (255, 255, 255), (255, 0, 0)], np.uint8),
    "on white": np.array([(255, 255, 255), (255, 0, 0), (255, 255, 0), (0, 0, 0), (255, 0, 0)], np.uint8),
}


@pytest.mark.parametrize("name", COLOURS)
def test_every_label_is_the_hole(name):
    assert np.array_equal(hole_in(COLOURS[name][objects()]), objects() > 0)


@pytest.mark.parametrize("name", ["greys", "voc", "on black", "on white"])
@pytest.mark.parametrize("softened", ["compressed", "anti-aliased"])
def test_softened_labels_lose_no_object(name, softened):
    image = Image.fromarray(COLOURS[name][objects()])
    hole = (
        hole_in(image, "a.jpg", quality=90) if softened == "compressed" else hole_in(image.filter(ImageFilter.SMOOTH))
    )
    marked, square = (objects() > 0).view(np.uint8), np.ones((5, 5), np.uint8)
    assert hole[cv2.erode(marked, square) > 0].mean() > 0.99 and not hole[cv2.dilate(marked, square) == 0].any()


def test_paints_of_several_colours_and_opacities():
    alpha = Image.fromarray(np.array([0, 255, 60, 255, 255], np.uint8)[objects()])
    assert np.array_equal(hole_in(with_alpha(Image.fromarray(COLOURS["on black"][objects()]), alpha)), objects() > 0)
    assert np.array_equal(hole_in(paletted(objects()), transparency=0), objects() > 0)


def test_labels_choose_the_hole():
    labels = objects()
    for colours in (VOC, [(0, 0, 0)] * 5):
        assert np.array_equal(hole_in(paletted(labels, colours)), labels > 0)
    for image, chosen in (
        (paletted(labels), [1, 3]),
        (paletted(labels), "maroon, #000080"),
        (COLOURS["voc"][labels], ["#800000", "navy"]),
        (labels, "1,3"),
        (Image.fromarray(labels).convert("RGB"), np.array([1, 3])),
        (COLOURS["instances"][labels], (26001, 1, 77)),
    ):
        assert np.array_equal(hole_in(image, labels=chosen), np.isin(labels, [1, 3]))


@settings(max_examples=60)
@given(seed=st.integers(0, 999), form=st.sampled_from(["jpeg", "resaved", "shrunk", "enlarged", "feathered"]))
def test_soft_masks_are_cut_halfway(seed, form):
    image = Image.fromarray(SAMPLER(128, 128, np.random.default_rng(seed))).convert("L")
    image = ImageOps.invert(image) if seed % 2 else image
    if form in ("jpeg", "resaved"):
        image = Image.fromarray(pixels(save(image, Path("mask.jpg"), quality=30 + seed % 66)))
    elif form == "feathered":
        image = image.filter(ImageFilter.GaussianBlur(0.5 + seed % 4))
    else:
        image = image.resize((96, 96) if form == "shrunk" else (300, 300), Image.Resampling.BICUBIC)
    assume(image.getextrema()[0] <= 64)  # Without black, it is grey paint on white.
    hole = read_hole(Path("mask.jpg")) if form == "jpeg" else hole_in(image)
    assert np.array_equal(hole, np.asarray(image) > sum(image.getextrema()) / 2)


@settings(max_examples=60)
@given(seed=st.integers(0, 999), colours=st.lists(st.integers(1, 255), min_size=1, max_size=8))
def test_no_object_of_a_label_map_is_lost(seed, colours):
    rng, labels = np.random.default_rng(seed), np.zeros((128, 128), np.uint8)
    for colour in colours:
        cv2.circle(labels, rng.integers(0, 128, 2).tolist(), int(rng.integers(4, 20)), colour, -1)
    assert np.array_equal(hole_in(labels), labels > 0)


def scribbled():
    image = picture()
    image.paste("red", mask=box_mask())
    return image


HALF = box_mask(box=(0, 0, 48, 28))
THIRDS = np.repeat(np.array([[3, 5, 7]], np.uint8), 16, 1).repeat(40, 0)
AMBIGUOUS = {
    "flat shade": (Image.new("L", (48, 40), 128), {"labels": 128}, np.ones_like(BOX)),
    "like a photo": (scribbled(), {"labels": "red"}, BOX),
    "picture with transparent": (with_alpha(picture(), box_mask()), {"hole": "opaque"}, BOX),
    "sheet with an erased hole": (with_alpha("black", HALF), {"hole": "transparent"}, np.asarray(HALF) == 0),
    "transparent areas and marks": (
        with_alpha(box_mask(), ImageOps.invert(box_mask(box=(35, 25, 45, 35)))),
        {"labels": "white"},
        BOX,
    ),
    "no colour lies all around": (THIRDS, {"labels": 5}, THIRDS == 5),
}


@pytest.mark.parametrize("cause", AMBIGUOUS)
def test_an_ambiguous_mask_names_the_cause_and_the_option_that_settles_it(cause):
    image, option, expected = AMBIGUOUS[cause]
    with pytest.raises(InpaintlabError, match=f"mask.png.*{cause}.*--{next(iter(option))}"):
        hole_in(image)
    assert np.array_equal(hole_in(image, **option), expected)


def test_options_that_cannot_be_honoured_are_refused():
    for options, cause in (
        ({"labels": "person"}, "whole number, or a colour"),
        ({"labels": []}, "no label"),
        ({"labels": 1, "hole": "black"}, "leave out hole"),
        ({"hole": "red"}, "white or black"),
        ({"hole": "transparent"}, "no transparency"),
        ({"labels": 1}, "not numbered labels.*#000000"),
    ):
        with pytest.raises(InpaintlabError, match=cause):
            hole_in(COLOURS["voc"][objects()], **options)


def test_predict_and_python_share_the_rule(trained):
    inpainter, labels, photo = inpaintlab.load(trained["ndmal"]), objects(), picture((96, 96))
    colours, path = COLOURS["voc"][labels], save(paletted(labels), Path("mask.png"))
    expected = inpainter(photo, labels > 0)
    tensors = torch.from_numpy(labels).long(), torch.from_numpy(colours).permute(2, 0, 1) / 255
    for mask in (path, paletted(labels), labels, labels.astype(float), colours, *tensors):
        assert np.array_equal(inpainter(photo, mask), expected)
    cli("predict", trained["ndmal"], save(photo, Path("a.png")), path, "-o", "b.png", "--labels", "2,3").succeeded()
    assert np.array_equal(pixels("b.png"), inpainter(photo, np.isin(labels, [2, 3])))
    assert np.array_equal(pixels("b.png"), inpainter(photo, labels, labels=[2, 3]))
    absent = cli("predict", trained["ndmal"], "a.png", path, "-o", "b.png", "--labels", "9").succeeded()
    assert "none of the labels" in absent.output


@pytest.mark.parametrize("name", ["zero_one.png", "three.png", "grey.png", "white_paint.png", "erased_photo.png"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_mask_is_the_same_through_to_tensor(name, dtype):
    assert np.array_equal(read_mask(to_tensor(FORMS[name]).to(dtype), MaskRule()), BOX)


def test_labels_are_the_same_through_to_tensor():
    assert np.array_equal(read_mask(to_tensor(objects()), MaskRule.of(labels=2)), objects() == 2)
    assert np.array_equal(read_mask(to_tensor(FORMS["zero_one.png"].convert("RGB")), MaskRule()), BOX)
    with pytest.raises(InpaintlabError, match=r"reach only 0\.3"):
        read_mask(BOX * 0.3, MaskRule())


@pytest.mark.parametrize("label", [1, 255, "white"])
def test_the_white_of_a_mask_of_one_bit_goes_by_any_of_its_names(label):
    for mask in (save(FORMS["bit.png"], Path("a.png")), FORMS["bit.png"], BOX, to_tensor(box_mask())):
        assert np.array_equal(read_mask(mask, MaskRule.of(labels=label)), BOX)


@pytest.mark.parametrize("count", [2, 3, 4, 5])
@pytest.mark.parametrize(
    "form",
    [torch.from_numpy, list, lambda s: s * np.uint8(255), lambda s: np.moveaxis(s, 0, -1), lambda s: s * 0.9],
    ids=["tensor", "list", "bytes", "planes last", "scores"],
)
def test_a_stack_of_masks_is_joined_or_refused(count, form):
    stack = np.stack([np.asarray(box_mask(box=(8 * n + 2, 5, 8 * n + 8, 20))) > 0 for n in range(count)])
    if count == 3:
        assert np.array_equal(read_mask(form(stack), MaskRule()), stack.any(0))
    else:
        with pytest.raises(InpaintlabError, match="stack of masks"):
            read_mask(form(stack), MaskRule())
