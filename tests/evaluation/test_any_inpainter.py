"""Functions, exported graphs and the biharmonic fill take the same test as our models."""

import numpy as np
import own_inpainters
import pytest
from PIL import Image
from skimage.restoration import inpaint_biharmonic
from support import box_mask, cli, pixels, psnr_rows, read_json, save

import inpaintlab
from inpaintlab import InpaintlabError


@pytest.fixture
def test(photos):
    return f"images={photos}/val", "image_size=32"


def test_a_function_sees_no_hidden_pixel_and_scores_as_the_baseline_that_it_copies(test):
    def mean_colour(image, mask):
        assert (image.mode, mask.mode) == ("RGB", "L") and set(np.unique(mask)) == {0, 255}
        known, hole = np.asarray(image), np.asarray(mask) > 0
        assert not known[hole].any() and known[~hole].all()
        return Image.new("RGB", image.size, tuple(np.rint(known[~hole].mean(0)).astype(int).tolist()))

    ours, theirs = inpaintlab.evaluate(*test, "baseline=mean"), inpaintlab.evaluate(*test, inpainter=mean_colour)
    assert (theirs["metrics"], theirs["protocol_id"]) == (ours["metrics"], ours["protocol_id"])
    cli("report", "runs", "-o", "report").succeeded()
    assert set(psnr_rows("report")) == {"mean", "mean_colour"}


@pytest.mark.parametrize("target", ["flat", "Flat", "make_flat"])
def test_a_target_is_the_function_or_makes_it(test, target):
    cli("evaluate", *test, f"inpainter._target_=own_inpainters.{target}", "+inpainter.level=90", "output=o").succeeded()
    assert (
        read_json("o/results.json")["metrics"]
        == inpaintlab.evaluate(*test, inpainter=own_inpainters.Flat(90))["metrics"]
    )


def test_an_answer_of_another_size_is_resized_and_the_result_says_so(test, capfd):
    results = inpaintlab.evaluate(*test, inpainter=lambda image, mask: Image.new("RGB", (64, 80), (90, 90, 90)))
    assert results["resized_answers"] == 7 and "7 answers had another size" in "".join(capfd.readouterr())
    same = inpaintlab.evaluate(*test, inpainter=own_inpainters.Flat(90))
    assert same["metrics"] == results["metrics"] and "resized_answers" not in same


def test_a_functions_noise_is_the_same_on_any_number_of_ranks(test):
    one, two = (inpaintlab.evaluate(*test, f"devices={n}", inpainter=own_inpainters.noise) for n in (1, 2))
    assert one["metrics"] == two["metrics"]


@pytest.mark.parametrize(
    ("function", "more", "words"),
    [
        (lambda image, mask: None, [], "is no picture: it is a NoneType"),
        (lambda image, mask: 1 / 0, [], "failed at test_any_inpainter.py.*ZeroDivisionError"),
        (own_inpainters.flat, ["baseline=mean"], "exactly one of"),
        (None, ["+inpainter.level=3"], "arguments and no _target_"),
        ("flat", [], "takes one function"),
    ],
)
def test_a_bad_function_is_named(test, function, more, words):
    with pytest.raises(InpaintlabError, match=words):
        inpaintlab.evaluate(*test, *more, inpainter=function)


def test_our_own_graph_scores_as_its_run(tiny, photos):
    cli(*tiny, "model=lama", "run_dir=run").succeeded()
    cli("export", "run", "-o", "model.onnx").succeeded()
    graph = "checkpoint=model.onnx", f"images={photos}/val"
    results, own = inpaintlab.evaluate(*graph), read_json("run/results.json")
    assert results["protocol_id"] == own["protocol_id"] and results["trained_on"] is None
    assert results["metrics"] == pytest.approx(own["metrics"], rel=1e-3)
    cli("evaluate", *graph, "image_size=64").refused("exported for image_size=32")
    cli("evaluate", *graph, "protocol.composited=false").refused("pastes the known pixels back")


def test_the_biharmonic_baseline_is_scikit_images(photos, tmp_path):
    for photo in (photos / "val").iterdir():
        hole = pixels(save(box_mask(), tmp_path / "masks" / photo.name)) > 0
        filled = inpaint_biharmonic(pixels(photo), hole, channel_axis=-1)
        save(np.rint(255 * filled).astype(np.uint8), tmp_path / "theirs" / photo.name)
    given = f"images={photos}/val", "masks=masks"
    ours, theirs = (inpaintlab.evaluate(*given, source) for source in ("baseline=biharmonic", "predictions=theirs"))
    assert ours["metrics"] == pytest.approx(theirs["metrics"], rel=1e-4)
