"""`inpaintlab.load`, `predict` and `export`."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageFilter, ImageOps
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from support import ROOT, box_mask, cli, picture, pixels, save, slow, write_photos

import inpaintlab
from inpaintlab import InpaintlabError
from inpaintlab.inference import onnx_export
from inpaintlab.inference.crops import plan_crops
from inpaintlab.inference.filling import Filler
from inpaintlab.inference.inpainter import Inpainter

pytestmark = pytest.mark.filterwarnings("ignore:.*polarity")
SIDES = st.one_of(st.integers(1, 4), st.integers(1, 150))


@pytest.fixture(scope="module")
def inpainters(trained):
    return {model: inpaintlab.load(run) for model, run in trained.items()}


@st.composite
def holes(draw):
    height, width = draw(SIDES), draw(SIDES)
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    hole = rng.random((height, width)) < draw(st.sampled_from([0, 0, 0, 0.002, 0.3, 1]))
    for _ in range(draw(st.integers(0, 3))):
        top, left = rng.integers(height), rng.integers(width)
        hole[top : top + draw(SIDES), left : left + draw(SIDES)] = True
    return hole


FORMS = {
    "L": (1, np.uint8),
    "LA": (2, np.uint8),
    "RGB": (3, np.uint8),
    "RGBA": (4, np.uint8),
    "CMYK": (4, np.uint8),
    "I;16": (1, np.uint16),
    "array": (3, np.uint16),
    "tensor": (3, np.float32),
}


@pytest.mark.parametrize("model", ["mswtn", "ndmal"])
@settings(max_examples=80)
@given(hole=holes(), form=st.sampled_from(list(FORMS)))
def test_both_promises(inpainters, model, hole, form):
    channels, dtype = FORMS[form]
    rng = np.random.default_rng(0)
    first, other = (rng.random((2, *hole.shape, channels)) * (1 if form == "tensor" else np.iinfo(dtype).max)).astype(
        dtype
    )
    if form.endswith("A"):
        first[..., -1] |= 1  # A hole that was erased to transparency becomes opaque.
    filled = hole[..., None] & (np.arange(channels) < channels - form.endswith("A"))
    second = np.where(filled, np.float32("nan") if form == "tensor" else other, first)

    def fill(array):
        if form == "array":
            return inpainters[model](array, hole)
        if form == "tensor":
            return (
                inpainters[model](torch.from_numpy(array).permute(2, 0, 1), torch.from_numpy(hole))
                .permute(1, 2, 0)
                .numpy()
            )
        result = inpainters[model](Image.frombytes(form, hole.shape[::-1], array.tobytes()), Image.fromarray(hole))
        assert result.mode == form
        return np.atleast_3d(result)

    before, output = first.copy(), fill(first)
    assert output.dtype == dtype and np.array_equal(first, before)
    assert np.array_equal(output[~filled], first[~filled]) and np.array_equal(output, fill(second))


@settings(max_examples=300)
@given(hole=holes(), size=st.sampled_from([16, 32, 48]))
def test_each_hole_pixel_is_filled_exactly_once(hole, size):
    times = np.zeros(hole.shape, int)
    for crop in plan_crops(hole, size):
        times[crop.box] += crop.fills
    assert np.array_equal(times, hole)


def test_crops_follow_the_holes_not_the_photo():
    hole = np.zeros((3000, 4000), bool)
    hole[100:150, 100:150] = hole[160:170, 120:130] = hole[2000:2600, 3000:3500] = True
    assert [crop.fills.shape for crop in plan_crops(hole, 256)] == [(1200, 1200), (256, 256)]
    hole[:] = False
    hole[1500:1506] = True
    assert {crop.fills.shape for crop in plan_crops(hole, 256)} == {(256, 256)}


def test_at_the_training_size_the_result_is_the_generators(inpainters):
    image, mask = torch.rand(2, 3, 32, 32), torch.zeros(2, 1, 32, 32)
    mask[0, :, 5:20], mask[1, :, :, 9:14] = 1, 1
    raw = inpainters["ndmal"].generator(image * (1 - mask), mask)[-1].clamp(0, 1)
    torch.testing.assert_close(inpainters["ndmal"](image, mask), raw * mask + image * (1 - mask))


def test_arrays_that_would_be_misread_are_refused(inpainters):
    hole = np.asarray(box_mask())
    for image, cause in (
        (np.asarray(picture(), float), r"\[0, 1\]"),
        (np.zeros((3, 40, 48)), "channels"),
        (np.zeros((9, 9)), "48×40"),
    ):
        with pytest.raises(InpaintlabError, match=cause):
            inpainters["ndmal"](image, hole)


def test_photos_stay_themselves(trained, inpainters):
    exif = Image.Exif()
    exif[0x0112], exif[0x8298] = 6, "rights"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    deep = np.random.default_rng(0).integers(0, 65536, (40, 48), np.uint16)
    alpha = picture().convert("RGBA")
    alpha.putalpha(picture(seed=1).convert("L"))
    save(picture((40, 48)), Path("in/turned.jpg"), exif=exif, icc_profile=profile)
    for name, image in {
        "deep.png": deep,
        "alpha.png": alpha,
        "ink.jpg": picture().convert("CMYK"),
        "sub/p.png": picture().quantize(),
    }.items():
        save(image, Path("in", name))
    cli("predict", trained["ndmal"], "in", save(box_mask(), Path("mask.png")), "-o", "out").succeeded()

    known = np.asarray(box_mask()) == 0
    with Image.open("out/turned.png") as turned, Image.open("in/turned.jpg") as original:
        assert turned.info["icc_profile"] == profile and dict(turned.getexif()) == {0x8298: "rights"}
        assert np.array_equal(np.asarray(turned)[known], np.asarray(ImageOps.exif_transpose(original))[known])
        assert np.array_equal(turned, inpainters["ndmal"](original, box_mask()))
    assert np.array_equal(pixels("out/deep.png")[known], deep[known])
    assert np.array_equal(pixels("out/alpha.png")[..., 3], np.asarray(alpha)[..., 3])
    assert np.array_equal(pixels("out/ink.tif")[known], pixels("in/ink.jpg")[known])
    assert np.array_equal(pixels("out/sub/p.png")[known], np.asarray(picture().quantize().convert("RGB"))[known])


def test_a_bad_file_is_named_and_the_rest_finish(trained):
    write_photos(Path("in"), ["a.jpg", "a.png", "lama.png", "lone.png", "odd.png", "full.png", "empty.png"], (48, 40))
    Path("in/broken.png").write_text("")
    save(picture(), Path("in/film.gif"), save_all=True, append_images=[picture(seed=1)])
    for name in ("a", "lama_mask000", "broken", "film"):
        save(box_mask(), Path(f"masks/{name}.png"))
    for name, mask in {
        "odd": box_mask((30, 20)),
        "full": box_mask(box=(1, 0, 48, 40)),
        "empty": Image.new("L", (48, 40)),
    }.items():
        save(mask, Path(f"masks/{name}.png"))
    causes = (
        "broken.png",
        "lone.png has no mask",
        "odd.png is 30×20, but in/odd.png is 48×40",
        "film.gif: it has several frames",
        "polarity",
    )
    cli("predict", trained["mswtn"], "in", "masks", "-o", "out").refused(*causes)
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "a.jpg.png",
        "a.png.png",
        "empty.png",
        "full.png",
        "lama.png",
    ]
    assert np.array_equal(pixels("out/empty.png"), pixels("in/empty.png"))


def test_inputs_are_never_overwritten_and_none_is_an_error(trained):
    write_photos(Path("in"), ["a.png"], (48, 40))
    save(box_mask(), Path("masks/a.png"))
    Path("none").mkdir()
    for output in ("in", "masks", "in/../in"):
        cli("predict", trained["ndmal"], "in", "masks", "-o", output).refused("would be overwritten")
    cli("predict", trained["ndmal"], "none", "masks", "-o", "out").refused("no images")


def test_black_holes_and_dilation(trained):
    write_photos(Path("in"), ["a.png"], (48, 40))
    save(ImageOps.invert(box_mask()), Path("in/a_mask000.png"))
    cli("predict", trained["ndmal"], "in", "in", "-o", "out", "--hole", "black", "--dilate", "3").succeeded()
    changed = (pixels("out/a.png") != pixels("in/a.png")).any(2)
    assert np.array_equal(changed, np.asarray(box_mask(box=(7, 5, 33, 23))) > 0)


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_files_from_strangers(trained):
    weights, checkpoint = trained["ndmal"] / "weights.safetensors", trained["ndmal"] / "checkpoints/last.ckpt"
    with safe_open(weights, "pt") as file:
        description = json.loads(file.metadata()["inpaintlab"])
    foreign = {"target": "builtins.open", "arguments": {"file": "ran", "mode": "w"}, "image_size": 32}
    for name, change in (("newer", {"format_version": 99}), ("foreign", {"architecture": foreign})):
        save_file(load_file(weights), f"{name}.safetensors", {"inpaintlab": json.dumps(description | change)})
    save_file(load_file(weights), "plain.safetensors")
    torch.save({"format_version": 1, "x": Payload()}, "pickle.ckpt")
    for source in (weights, checkpoint):
        Path(f"cut{source.suffix}").write_bytes(source.read_bytes()[:-100])
    causes = {
        "newer.safetensors": "format version 99",
        "foreign.safetensors": "allow_class",
        "plain.safetensors": "not written by",
    }
    causes |= {
        "pickle.ckpt": "no tensors",
        "cut.ckpt": "truncated",
        "cut.safetensors": "truncated",
        "typo": "does not exist",
    }
    for name, cause in causes.items():
        with pytest.raises(InpaintlabError, match=cause):
            inpaintlab.load(name)
    assert not Path("ran").exists()
    torch.testing.assert_close(*(inpaintlab.load(path).generator.state_dict() for path in (weights, checkpoint)))


def test_load_takes_a_hub_repository(trained, monkeypatch, tmp_path):
    repository = tmp_path / "hub/models--someone--model"
    (repository / "snapshots" / ("a" * 40)).mkdir(parents=True)
    shutil.copy(trained["ndmal"] / "weights.safetensors", repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert inpaintlab.load("someone/model").image_size == 32
    with pytest.raises(InpaintlabError, match="neither a path nor"):
        inpaintlab.load("someone/other")


@pytest.mark.parametrize("model", ["one stage of mswtn", slow("ndmal"), slow("mswtn")])
def test_onnx_runtime_matches_pytorch(trained, model):
    run = trained.get(model, ROOT / "tests/stored/format1/mswtn")
    cli("export", run, "-o", "model.onnx").succeeded()
    session = onnxruntime.InferenceSession("model.onnx")
    assert "1 is the hole" in session.get_modelmeta().custom_metadata_map["mask"]
    assert b"site-packages" not in Path("model.onnx").read_bytes()
    image, mask = torch.rand(5, 3, 32, 32), torch.zeros(5, 1, 32, 32)
    mask[0], mask[1, :, :16], mask[2:4, :, 4:30, 2:25] = 1, 1, 1
    (output,) = session.run(None, {"image": image.masked_fill(mask > 0, torch.nan).numpy(), "mask": mask.numpy()})
    assert np.abs(output - inpaintlab.load(run)(image, mask).numpy()).max() <= 1 / 255
    photo, hole = save(picture((90, 70)), Path("a.png")), save(box_mask((90, 70)), Path("hole.png"))
    for runtime in ("onnxruntime", "openvino"):
        cli("predict", "model.onnx", photo, hole, "--runtime", runtime, "-o", f"{runtime}.png").succeeded()
        assert np.abs(pixels(f"{runtime}.png").astype(int) - inpaintlab.load(run)(photo, hole)).max() <= 1


def test_a_graph_that_differs_is_refused():
    class TwoFaced(torch.nn.Module):
        def forward(self, masked, mask):
            return (masked + (0.1 if torch.compiler.is_exporting() else 0.2),)

    with pytest.raises(InpaintlabError, match="differs from PyTorch by 25"):
        onnx_export.export(TwoFaced(), 16)


@pytest.mark.parametrize("company", ["another photo", "another hole"])
def test_a_fill_on_a_cpu_does_not_depend_on_what_else_is_filled(company):
    class RoundsByBatch(torch.nn.Module):
        def forward(self, masked, mask):
            return (torch.full_like(masked, len(masked) / 10),)

    inpainter = Inpainter(Filler(RoundsByBatch(), 16, torch.device("cpu")))
    images, mask = torch.rand(2, 3, 16, 200), torch.zeros(16, 200)
    mask[4:8, 4:8] = 1
    alone = inpainter(images[:1], mask)
    mask[4:8, 190:194] = company == "another hole"
    together = inpainter(images[: 1 + (company == "another photo")], mask)
    assert torch.equal(together[:1, ..., :16], alone[..., :16])


class Overshooting(torch.nn.Module):
    def forward(self, masked, mask):
        return (masked + 3 * torch.sin(torch.arange(16.0)),)


def test_a_run_and_its_graph_agree_on_a_shrunk_hole():
    Path("model.onnx").write_bytes(onnx_export.export(Overshooting(), 16).content)
    run, graph = Inpainter(Filler(Overshooting(), 16, torch.device("cpu"))), inpaintlab.load("model.onnx")
    for side, mode in ((20, "RGB"), (90, "RGB"), (90, "L")):  # The first is shrunk too little for a seam.
        photo, mask = picture((side, side)).convert(mode), box_mask((side, side), (1, 1, side - 2, side // 2))
        assert np.abs(np.array(run(photo, mask), int) - graph(photo, mask)).max() <= 1


@pytest.mark.parametrize("size", ["0", "0,0", "32,0"])
def test_a_graph_of_no_size_is_refused(trained, size):
    cli("export", trained["ndmal"], "--size", size, "-o", "model.onnx").refused("cannot take image_size")


@pytest.mark.parametrize(("mode", "blur", "dilate"), [("RGBA", 0, 0), ("LA", 0, 2), ("RGBA", 1, 0)])
def test_the_fill_of_an_erased_hole_is_visible(trained, inpainters, mode, blur, dilate):
    erased, hole = picture().convert(mode), np.asarray(box_mask(box=(11, 9, 29, 19))) > 0
    erased.putalpha(ImageOps.invert(box_mask().filter(ImageFilter.GaussianBlur(blur))))
    path = save(erased, Path("erased.png"))
    cli("predict", trained["ndmal"], path, path, "--dilate", dilate, "-o", "out.png").succeeded()
    assert (pixels("out.png")[hole, -1] == 255).all() and pixels("out.png")[..., -1].min() > 127
    for photo in (erased, np.asarray(erased)):
        assert np.array_equal(inpainters["ndmal"](photo, photo, dilate=dilate), pixels("out.png"))


def test_a_cut_out_keeps_its_outline_and_predict_says_so(trained):
    cut_out = picture().convert("RGBA")
    cut_out.putalpha(box_mask(box=(0, 0, 20, 40)))
    paths = save(cut_out, Path("a.png")), save(box_mask(), Path("mask.png"))
    assert "hides the fill" in cli("predict", trained["ndmal"], *paths, "-o", "out.png").succeeded().output
    assert np.array_equal(pixels("out.png")[..., 3], np.asarray(cut_out)[..., 3])


@pytest.mark.parametrize(
    ("images", "masks", "sets"),
    [("images", "masks", "[large]"), ("", "", "[large]"), ("images", "masks", "[large,center]")],
)
def test_predict_takes_the_inputs_that_evaluate_writes(trained, photos, images, masks, sets):
    test = f"images={photos}/val", "image_size=32", f"protocol.masks={sets}"
    own = inpaintlab.evaluate(f"checkpoint={trained['ndmal']}", *test, "write_inputs=true", "output=out")
    cli("predict", trained["ndmal"], f"out/inputs/{images}", f"out/inputs/{masks}", "-o", "filled").succeeded()
    again = inpaintlab.evaluate("predictions=filled", *test)
    assert again["metrics"]["psnr"] == pytest.approx(own["metrics"]["psnr"], abs=0.01)
