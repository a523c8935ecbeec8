"""What `predict` writes, and what it never replaces."""

import shutil
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageCms, PngImagePlugin
from support import box_mask, cli, picture, pixels, save, write_photos

from inpaintlab import InpaintlabError
from inpaintlab.images.mask_rule import MaskRule
from inpaintlab.inference.filling import Filler
from inpaintlab.inference.folders import Prediction
from inpaintlab.inference.photo import Photo
from inpaintlab.inference.tasks import Plan

KNOWN = np.asarray(box_mask()) == 0
TAKEN = "2020:01:01 00:00:00"


class Grey(torch.nn.Module):
    """Fills with one level, and fails on a white photo."""

    def forward(self, masked, mask):
        is_white = (masked + mask).flatten(1).amin(1) == 1
        return (torch.full_like(masked, 0.4).masked_fill(is_white[:, None, None, None], torch.nan),)


GREY = Filler(Grey(), 32, torch.device("cpu"), "fp32", compile=False)


def predict(images, output, masks="mask.png", format=None, quality=None):
    """The problems."""
    save(box_mask(), Path("mask.png"))
    plan = Plan(Path(images), Path(masks), Path(output), format, None)
    return list(filter(None, Prediction(plan, MaskRule(), quality=quality).run(GREY)))


def test_another_photo_is_never_replaced(trained):
    write_photos(Path("p"), ["a.jpg", "a.png"], (48, 40))
    before, mask = Path("p/a.png").read_bytes(), save(box_mask(), Path("m.png"))
    for output in ("p", "p/a.png"):
        cli("predict", trained["ndmal"], "p/a.jpg", mask, "-o", output).refused("p/a.png would be overwritten")
    assert Path("p/a.png").read_bytes() == before


@pytest.mark.parametrize("format", ["png", "tif", "jpg", "webp"])
def test_only_unchanged_results_are_replaced(format):
    write_photos(Path("in"), ["a.png", "b.png", "c.png"], (48, 40))
    assert predict("in", "out", format=format) == []
    with Image.open(f"out/b.{format}") as result:  # Retouched in an editor that keeps the stamp.
        text = PngImagePlugin.PngInfo()
        text.add_text("Software", result.info.get("Software", ""))
        result.rotate(180).save(f"b.{format}", exif=result.info.get("exif", b""), pnginfo=text)
    retouched = Path(shutil.move(f"b.{format}", f"out/b.{format}")).read_bytes()
    write_photos(Path("in"), ["a.png", "b.png", "c.png"], (48, 40), seed=1)
    earlier = pixels(f"out/c.{format}")
    with pytest.raises(InpaintlabError, match=f"b.{format} would be overwritten"):
        predict("in", "out", format=format)
    assert Path(f"out/b.{format}").read_bytes() == retouched and np.array_equal(pixels(f"out/c.{format}"), earlier)
    Path(f"out/b.{format}").unlink()
    assert predict("in", "out", format=format) == [] and not np.array_equal(pixels(f"out/c.{format}"), earlier)


def test_the_tiff_for_cmyk_and_a_link_replace_nothing():
    save(picture().convert("CMYK"), Path("in/ink.jpg"))
    write_photos(Path(), ["in/link.png", "out/ink.tif"], (48, 40))
    Path("out/link.png").symlink_to("elsewhere")
    with pytest.raises(InpaintlabError, match=r"link\.png would be overwritten"):
        predict("in", "out")
    Path("out/link.png").unlink()
    (problem,) = predict("in", "out")  # That a photo is CMYK shows only when it is read.
    assert "ink.tif would be overwritten" in problem


@pytest.mark.parametrize(
    ("masks", "output"), [("mask.png", "in"), ("in", "in"), ("in", "in/out"), ("mask.png", "in/out")]
)
def test_the_same_command_again_gives_the_same_files(masks, output):
    save(picture(), Path("in/a.jpg"))
    save(box_mask(), Path("in/a_mask000.png"))
    states = []
    for _ in range(2):
        assert predict("in", output, masks) == []
        states.append({path: path.read_bytes() for path in Path("in").rglob("*.*")})
    assert states[0] == states[1] and len(states[0]) == 3


def test_one_bad_file_never_ends_the_rest():
    write_photos(Path("in"), ["a.png", "z.png"], (48, 40))
    save(Image.new("RGB", (48, 40), "white"), Path("in/fails.png"))
    Path("in/cut.avif").write_bytes(save(picture(), Path("whole.avif")).read_bytes()[:-60])
    Path("in/cut.tif").write_bytes(b"II*\0\xff\xff")
    for name, resolution in (("huge", 2**32 - 1), ("none", 0)):
        exif = Image.Exif()
        exif.update({282: resolution, 283: resolution, 296: 2})
        save(picture(), Path(f"in/{name}.jpg"), exif=exif)
    problems = predict("in", "out")
    assert len(problems) == 3 and all(name in "".join(problems) for name in ("fails.png", "cut.avif", "cut.tif"))
    assert sorted(path.stem for path in Path("out").iterdir() if path.is_file()) == ["a", "huge", "none", "z"]


def test_jpeg_and_webp_on_request(trained):
    photo = save(picture((300, 200)), Path("in/a.jpg"), quality=80)
    command = "predict", trained["ndmal"], photo, save(box_mask((300, 200)), Path("m.png")), "-o"
    known = pixels("m.png") == 0
    cli(*command, "a.JPEG").succeeded()
    assert 0.8 < Path("a.JPEG").stat().st_size / photo.stat().st_size < 1.25
    assert np.abs(pixels("a.JPEG").astype(int) - pixels(photo))[known].mean() < 1
    cli(*command, "out", "--format", "webp", "--quality", "100").succeeded()
    assert np.array_equal(pixels("out/a.webp")[known], pixels(photo)[known])
    cli(*command, "out", "--quality", "80").refused("--quality is for JPEG and WebP")
    cli(*command, "a.png", "--format", "jpg").refused("does not agree")
    cli(*command, "a.gif").refused("a .png, .tif, .jpg or .webp file")


def test_quality_and_what_lossy_formats_cannot_hold():
    save(picture(), Path("in/a.png"))
    cv2.imwrite("in/deep.png", np.asarray(picture())[..., ::-1].astype(np.uint16) * 257)
    for format in ("jpg", "webp"):
        for quality in (20, 95):
            assert predict("in", quality * "o", format=format, quality=quality) == []
        low, high = (Path(quality * "o", f"a.{format}") for quality in (20, 95))
        assert low.stat().st_size < high.stat().st_size
        assert np.abs(pixels(high.with_stem("deep")).astype(int) - picture())[KNOWN].mean() < 6
    clear = picture()
    clear.putalpha(box_mask())
    assert "JPEG cannot hold" in predict(save(clear, Path("clear.png")), "clear.jpg")[0]
    assert predict("clear.png", "clear.webp") == [] and np.array_equal(pixels("clear.webp")[..., 3], box_mask())


@pytest.mark.parametrize("format", ["png", "tif", "jpg", "webp"])
def test_dates_and_profiles_are_kept(format):
    exif = Image.Exif()
    exif[0x8298], exif[0x8769] = "© Zoë".encode(), {0x9003: TAKEN, 0x9011: "+02:00", 0x927C: b"a maker's preview"}
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert predict(save(picture(), Path("a.jpg"), exif=exif, icc_profile=profile), f"b.{format}") == []
    with Image.open(f"b.{format}") as result:
        assert result.getexif().get_ifd(0x8769) == {0x9003: TAKEN, 0x9011: "+02:00"}
        assert result.getexif()[0x8298].encode("latin-1").decode() == "© Zoë" and result.info["icc_profile"] == profile


def test_deep_colour_keeps_its_metadata():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    values, tags = np.full((3, 40, 48), 777, np.uint16), [(0x9003, "s", 0, TAKEN, True), (0x8298, "s", 0, "mine", True)]
    tifffile.imwrite(
        "a.tif", values, photometric="rgb", planarconfig=2, iccprofile=profile, resolution=(300, 300), extratags=tags
    )
    for name in ("b.png", "b.tif"):
        assert predict("a.tif", name) == predict("a.tif", name) == []
        with Image.open(name) as result:
            exif = result.getexif()
            assert (dict(exif) | exif.get_ifd(0x8769))[0x9003] == TAKEN and exif[0x8298] == "mine"
            assert result.info["icc_profile"] == profile and result.info["dpi"] == pytest.approx((300, 300), abs=0.1)


def test_gamma_is_kept():
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 50_000))
    chunks.add(b"cHRM", struct.pack(">8I", *range(10_000, 90_000, 10_000)))
    save(picture(), Path("a.png"), pnginfo=chunks)
    assert predict("a.png", "b.png") == predict("a.png", "b.jpg") == []
    with Image.open("a.png") as photo, Image.open("b.png") as png, Image.open("b.jpg") as jpeg:
        assert png.info["gamma"] == 0.5 and png.info["chromaticity"] == photo.info["chromaticity"]
        assert jpeg.getexif().get_ifd(0x8769)[0xA500] == 2


def test_a_transparent_level_stays_where_it_was():
    key = round(0.4 * 65535)  # The level that the hole is filled with.
    levels = np.full((40, 48), 50_000, np.uint16)
    levels[:12] = key
    save(box_mask((32, 32)), Path("small.png"))
    assert predict(save(levels[:32, :32], Path("a.png"), transparency=key), "b.png", "small.png") == []
    with Image.open("b.png") as result:
        assert result.info["transparency"] == key and np.array_equal(np.asarray(result) == key, levels[:32, :32] == key)
        assert abs(int(np.asarray(result)[15, 20]) - key) == 1
    assert predict("a.png", "b.tif", "small.png") == []
    assert np.array_equal(Photo.read(Path("b.tif")).pixels[..., 1] == 0, levels[:32, :32] == key)


@pytest.mark.parametrize("shape", ["disc", "corner"])
def test_a_shrunken_fill_meets_the_photo_without_a_seam(shape):
    photo = np.asarray(Image.linear_gradient("L").resize((400, 300)).point(lambda level: 160 + level // 3))[..., None]
    hole = np.zeros((300, 400), np.uint8)
    hole = cv2.circle(hole, (201, 153) if shape == "disc" else (0, 0), 110, 1, -1) > 0
    filled = photo.copy()
    GREY.fill([(filled, hole)])
    assert np.array_equal(filled[~hole], photo[~hole])
    steps = max(np.abs(np.diff(filled.astype(int), axis=axis)).max() for axis in (0, 1))
    assert steps <= 7  # The generator's grey is 58 to 143 levels from the photo.
    assert filled[(153, 201) if shape == "disc" else (0, 0)] == 102
