"""Photo formats and depths: found in folders, read, and kept by `predict`."""

import base64
import struct
import zlib
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import box_mask, cli, picture, pixels, save

import inpaintlab
from inpaintlab import InpaintlabError
from inpaintlab.images.decoding import read_photo
from inpaintlab.images.depth import rescaled
from inpaintlab.images.listing import list_images
from inpaintlab.inference.photo import Photo

KNOWN = np.asarray(box_mask()) == 0
# 48×40, with the left half (0.8, 0.2, 0.2) and the right half (0.2, 0.4, 0.9). No dependency can encode HEIC.
HEIC_8_BITS = (
    "AAAAHGZ0eXBoZWl4AAAAAG1pZjFoZWl4bWlhZgAAAX5tZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAACJpbG9jAAAA"
    "AERAAAEAAQAAAAABogABAAAAAAAAADMAAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABodmMxAAAAAA5waXRtAAAAAAABAAAA/mlwcnAAAADe"
    "aXBjbwAAAHdodmNDAQQIAAAAnjgAAAAAHvAA/P/4+AAADwNgAAEAF0ABDAH//wQIAAADAJ44AAADAAAeugJAYQABACpCAQEECAAAAwCeOAAAAwAA"
    "HpAEECCy3VyU1zcBDQYEAAADAGQAAAMABCBiAAEACEQBwXMYMAiQAAAAE2NvbHJuY2x4AAEADQAGgAAAABRpc3BlAAAAAAAAAEAAAABAAAAAKGNs"
    "YXAAAAAwAAAAAQAAACgAAAAB////8AAAAAL////oAAAAAgAAABBwaXhpAAAAAAMICAgAAAAYaXBtYQAAAAAAAAABAAEFgQIDBYQAAAA7bWRhdAAA"
    "AC8oAa8J4McZOEf/yBn/8tBofB5W+sSWYr1BuP6cDmjxLPm9ooK+eYXaQ7TicoeO3w=="
)
HEIC_10_BITS = (
    "AAAAHGZ0eXBoZWl4AAAAAG1pZjFoZWl4bWlhZgAAAX1tZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAACJpbG9jAAAA"
    "AERAAAEAAQAAAAABoQABAAAAAAAAACsAAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABodmMxAAAAAA5waXRtAAAAAAABAAAA/WlwcnAAAADd"
    "aXBjbwAAAHZodmNDAQQIAAAAnDgAAAAAHvAA/P/6+gAADwNgAAEAF0ABDAH//wQIAAADAJw4AAADAAAeugJAYQABAClCAQEECAAAAwCcOAAAAwAA"
    "HpAEECCbLdXJTXNwENBgQAAABkAAAAMAQmIAAQAIRAHBcxgwCJAAAAATY29scm5jbHgAAQANAAaAAAAAFGlzcGUAAAAAAAAAQAAAAEAAAAAoY2xh"
    "cAAAADAAAAABAAAAKAAAAAH////wAAAAAv///+gAAAACAAAAEHBpeGkAAAAAAwoKCgAAABhpcG1hAAAAAAAAAAEAAQWBAgMFhAAAADNtZGF0AAAA"
    "JygBrwngIzV5f/lv//5P/IeT7oy5QdSOd5N1/8tjN+5liIUgcnxCMA=="
)


def deep(channels, bits=16):
    values = np.random.default_rng(bits).integers(0, 2**bits, (40, 48, channels), np.uint16)
    values[0, :2] = [[0], [2**bits - 1]]
    return values


def packed_tiff(path, values, bits):
    """Written by hand, so that the reader is not tested against its own writer."""
    height, width, channels = values.shape
    digits = (values[..., None] >> np.arange(bits)[::-1]) & 1
    data = np.packbits(digits.reshape(height, -1).astype(np.uint8), axis=1).tobytes()
    tags = {256: width, 257: height, 258: bits, 259: 1, 262: 1 + (channels > 1), 273: 8, 277: channels, 279: len(data)}
    table = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    path.write_bytes(
        b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + table + bytes(4)
    )
    return path


def png_by_hand(path, width, rows, bits, colour_type, **chunks):
    header = struct.pack(">IIBBBBB", width, len(rows), bits, colour_type, 0, 0, 0)
    parts = {"IHDR": header, **chunks, "IDAT": zlib.compress(b"".join(b"\0" + row for row in rows)), "IEND": b""}
    named = [name.encode() + data for name, data in parts.items()]
    body = b"".join(struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in named)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    return path


def by_opencv(path):
    values = np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
    return values[..., [2, 1, 0, 3][: values.shape[2]]] if values.shape[2] > 2 else values


def test_every_still_format_is_filled_and_the_rest_is_counted(trained):
    suffixes = ["jfif", "JPE", "avif", "gif", "mpo", "ppm", "tga", "jp2", "qoi", "pcx", "sgi", "dds", "webp"]
    for suffix in suffixes:
        save(picture(), Path(f"in/{suffix}.{suffix}"))
    save(picture(), Path("in/stereo.mpo"), save_all=True, append_images=[picture(seed=1)])
    Path("in/phone.HEIC").write_bytes(base64.b64decode(HEIC_8_BITS))
    for name in ("notes.txt", "a.CR2", "b.cr2", "model.h5", ".DS_Store"):
        Path("in", name).touch()
    outcome = cli("predict", trained["ndmal"], "in", save(box_mask(), Path("mask.png")), "-o", "out").succeeded()
    for words in ("Filled 15 of 15", "Skipped 5 ", "2 .cr2", "1 .txt", "1 hidden"):
        assert words in outcome.output
    for name in list_images(Path("in")).names():
        filled = pixels(Path("out", name).with_suffix(".png"))
        assert np.array_equal(filled[KNOWN], np.asarray(read_photo(Path("in", name)))[KNOWN])
    assert pixels("out/phone.png")[0, [0, 47]] == pytest.approx(np.array([[204, 51, 51], [51, 102, 229]]), abs=3)


def write_deep_files(folder):
    """The values in each file, and their white."""
    folder.mkdir()
    files = {}
    for channels in (1, 3):
        for bits in (10, 12, 14):
            packed_tiff(folder / f"packed{channels}_{bits}.tif", deep(channels, bits), bits)
            files[f"packed{channels}_{bits}.tif"] = deep(channels, bits), 2**bits - 1
    for channels in (1, 2, 3, 4):
        values = deep(channels)
        rows = [row.astype(">u2").tobytes() for row in values]
        png_by_hand(folder / f"png{channels}.png", 48, rows, 16, [0, 4, 2, 6][channels - 1])
        files[f"png{channels}.png"] = values, 65535
    for channels in (2, 3, 4):
        layout = {"photometric": "rgb" if channels > 2 else "minisblack", "extrasamples": [2] * (1 - channels % 2)}
        for name, options in {"raw": {}, "big": {"byteorder": ">"}, "lzw": {"compression": "lzw"}}.items():
            planes = np.moveaxis(deep(channels), 2, 0)
            tifffile.imwrite(folder / f"{name}{channels}.tif", deep(channels), planarconfig=1, **layout, **options)
            tifffile.imwrite(folder / f"{name}{channels}p.tif", planes, planarconfig=2, **layout, **options)
            files[f"{name}{channels}.tif"] = files[f"{name}{channels}p.tif"] = deep(channels), 65535
    tifffile.imwrite(folder / "negative.tif", ~deep(1)[..., 0], photometric="miniswhite")
    (folder / "grey.pgm").write_bytes(b"P5 48 40 65535 " + deep(1).astype(">u2").tobytes())
    (folder / "colour.ppm").write_bytes(b"P6 48 40 4095 " + deep(3, 12).astype(">u2").tobytes())
    (folder / "wavelet.jp2").write_bytes(imagecodecs.jpeg2k_encode(deep(3, 12), bitspersample=12, reversible=True))
    (folder / "av1.avif").write_bytes(imagecodecs.avif_encode(deep(3, 10), level=100, bitspersample=10))
    files |= {"negative.tif": (deep(1), 65535), "grey.pgm": (deep(1), 65535), "av1.avif": (deep(3, 10), 1023)}
    return files | {"colour.ppm": (deep(3, 12), 4095), "wavelet.jp2": (deep(3, 12), 4095)}


def test_deep_files_are_read_at_their_depth(tmp_path):
    for name, (values, white) in write_deep_files(tmp_path / "in").items():
        colour = values[..., : 3 if values.shape[2] > 2 else 1]
        photo = np.asarray(read_photo(tmp_path / "in" / name))
        assert np.abs(photo - colour * (255 / white)).max() <= (0.51 if values.shape[2] == 1 else 1.5), name
        assert np.array_equal(Photo.read(tmp_path / "in" / name).pixels, np.rint(values * (65535 / white))), name


def test_predict_keeps_the_depth(trained):
    files, mask = write_deep_files(Path("in")), save(box_mask(), Path("mask.png"))
    for format in ("png", "tif"):
        cli("predict", trained["ndmal"], "in", mask, "-o", "out", "--format", format).succeeded()
    for name, (values, white) in files.items():
        stem = Path("out", name)
        png, expected = by_opencv(stem.with_suffix(".png")), np.rint(values * (65535 / white))
        png = png[..., [0, 3]] if values.shape[2] == 2 else png
        assert np.array_equal(png[KNOWN], expected[KNOWN]) and (png != expected)[~KNOWN, 0].mean() > 0.9, name
        with tifffile.TiffFile(stem.with_suffix(".tif")) as tiff:
            assert 2**tiff.pages.first.bitspersample - 1 == white, name
            assert np.array_equal(np.atleast_3d(tiff.asarray())[KNOWN], values[KNOWN]), name
    assert np.array_equal(pixels("out/packed1_12.tif")[KNOWN], deep(1, 12)[KNOWN, 0])


def test_ten_bit_heic_keeps_its_depth():
    Path("a.heic").write_bytes(base64.b64decode(HEIC_10_BITS))
    photo = Photo.read(Path("a.heic"))
    assert photo.bits == 10
    assert photo.pixels[0, [0, 47]] / 65535 == pytest.approx(np.array([[0.8, 0.2, 0.2], [0.2, 0.4, 0.9]]), abs=0.01)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_files_are_turned_as_8_bit_ones_are(orientation):
    exif, plain = Image.Exif(), np.asarray(picture())
    exif[0x0112] = orientation
    expected = np.asarray(read_photo(save(plain, Path("plain.png"), exif=exif)))
    assert expected.shape[0] == (48 if orientation > 4 else 40)
    values, tag = plain.astype(np.uint16) * 257, [(0x0112, "H", 1, orientation, True)]
    png_by_hand(Path("a.png"), 48, [row.astype(">u2").tobytes() for row in values], 16, 2, eXIf=exif.tobytes()[6:])
    tifffile.imwrite("chunky.tif", values, extratags=tag)
    tifffile.imwrite("planar.tif", np.moveaxis(values, 2, 0), photometric="rgb", planarconfig=2, extratags=tag)
    tifffile.imwrite("plain.tif", plain, extratags=tag)
    for name in ("a.png", "chunky.tif", "planar.tif", "plain.tif", "plain.png"):
        photo = Photo.read(Path(name))
        assert np.array_equal(read_photo(Path(name)), expected), name
        assert np.array_equal(photo.pixels >> (photo.bits - 8), expected), name


def test_python_keeps_the_depth_or_refuses(trained):
    inpainter = inpaintlab.load(trained["ndmal"])
    cv2.imwrite("colour.png", deep(3)[..., ::-1])
    filled = inpainter("colour.png", save(box_mask(), Path("mask.png")))
    assert filled.dtype == np.uint16 and np.array_equal(filled, inpainter(deep(3), box_mask()))
    with Image.open("colour.png") as image, pytest.raises(InpaintlabError, match="pass its path"):
        inpainter(image, box_mask())
    with Image.open(packed_tiff(Path("grey.tif"), deep(1, 12), 12)) as image:
        filled = np.asarray(inpainter(image, box_mask()))
    assert np.array_equal(filled[KNOWN], deep(1, 12)[KNOWN, 0])
    assert np.abs(filled / 4095 - np.asarray(inpainter("grey.tif", box_mask())) / 65535).max() < 1 / 4095


def test_a_565_bmp_is_no_deep_file():
    data = np.full(48 * 40, 0xF81F, "<u2").tobytes()
    header = struct.pack("<IiiHHIIiiII3I", 40, 48, 40, 1, 16, 3, len(data), 0, 0, 0, 0, 0xF800, 0x7E0, 0x1F)
    Path("a.bmp").write_bytes(b"BM" + struct.pack("<III", 66 + len(data), 0, 66) + header + data)
    assert (Photo.read(Path("a.bmp")).pixels == (255, 0, 255)).all()


def test_a_transparent_level_of_four_bits():
    png_by_hand(Path("a.png"), 2, [b"\x5f"], 4, 0, tRNS=b"\0\x0f")
    assert Photo.read(Path("a.png")).pixels.tolist() == [[[85, 255], [255, 0]]]


def test_a_tiffs_preview_is_no_second_frame():
    for name, kind in (("preview.tif", 1), ("pages.tif", 0)):
        with tifffile.TiffWriter(name) as tiff:
            tiff.write(np.asarray(picture()))
            tiff.write(np.asarray(picture((12, 10))), subfiletype=kind)
    assert np.array_equal(Photo.read(Path("preview.tif")).pixels, picture())
    with pytest.raises(InpaintlabError, match="several frames"):
        Photo.read(Path("pages.tif"))


@given(bits=st.integers(1, 16))
def test_going_to_16_bits_and_back_changes_nothing(bits):
    levels = np.arange(2**bits)
    assert np.array_equal(rescaled(rescaled(levels, 2**bits - 1, 65535), 65535, 2**bits - 1), levels)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ("bands", "layout"),
    [
        (4, {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (5, {"photometric": "rgb", "extrasamples": ["unassalpha", "unspecified"]}),
        (5, {"photometric": "minisblack", "planarconfig": "separate"}),
        *((bands, {"photometric": "minisblack", "planarconfig": "contig"}) for bands in (2, 3, 4, 5, 13)),
    ],
)
def test_extra_bands_are_refused_by_name(bands, layout, dtype):
    values = deep(bands).astype(dtype)
    tifffile.imwrite("a.tif", np.moveaxis(values, 2, 0) if "separate" in layout.values() else values, **layout)
    for read in (read_photo, Photo.read):
        with pytest.raises(InpaintlabError, match=rf"a\.tif: it has {bands} bands"):
            read(Path("a.tif"))


def test_bands_that_are_stored_as_pages_are_refused():
    tifffile.imwrite("a.tif", np.moveaxis(deep(5), 2, 0), photometric="minisblack")
    with pytest.raises(InpaintlabError, match="several frames or bands"):
        read_photo(Path("a.tif"))


def test_predict_keeps_the_georeference(trained):
    tags = {33550: (10.0, 10.0, 0.0), 33922: (0, 0, 0, 500000.25, 4e6, 0), 34735: (1, 1, 0, 1, 3072, 0, 1, 32633)}
    tags |= {34736: (6378137.0,), 34737: "WGS 84|", 42113: "0"}
    extras = [(tag, kind, len(value), value) for (tag, value), kind in zip(tags.items(), "ddHdss")]
    files = {"rgb": np.asarray(picture()), "grey": deep(1)[..., 0], "deep": deep(3), "planar": deep(3)}
    Path("in").mkdir()
    for name, values in files.items():
        planar = {"data": np.moveaxis(values, -1, 0), "photometric": "rgb", "planarconfig": 2}
        tifffile.imwrite(f"in/{name}.tif", extratags=extras, **planar if name == "planar" else {"data": values})
    command = "predict", trained["ndmal"], "in", save(box_mask(), Path("mask.png")), "-o", "out"
    cli(*command).succeeded()
    for name, values in files.items():
        with tifffile.TiffFile(f"in/{name}.tif") as photo, tifffile.TiffFile(f"out/{name}.tif") as result:
            assert all(result.pages[0].tags[tag].value == photo.pages[0].tags[tag].value for tag in tags), name
            assert np.array_equal(result.asarray()[KNOWN], values[KNOWN]), name
    assert "loses the georeference" in cli(*command, "--format", "png").succeeded().output
