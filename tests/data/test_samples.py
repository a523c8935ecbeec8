"""Image files and the stream of training samples."""

import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps
from support import box_mask, cli, picture, read_json, save, write_photos

from inpaintlab import InpaintlabError, build_datamodule, build_mask_sampler
from inpaintlab.data.loading import load
from inpaintlab.data.training_set import TrainingSet, draws
from inpaintlab.images.decoding import read_photo
from inpaintlab.images.listing import list_images


def test_photos_as_people_save_them(tmp_path):
    clean, exif = picture(), Image.Exif()
    grey, palette = clean.convert("L"), clean.quantize(64)
    exif[0x0112] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    forms = {
        "a b, (1) [é].v2.PNG": (clean, {}, clean),
        "lossless.webp": (clean, {"lossless": True}, clean),
        "cmyk.tif": (clean.convert("CMYK"), {}, clean),
        "alpha.png": (clean.convert("RGBA"), {}, clean),
        "profile.png": (clean, {"icc_profile": profile}, clean),
        "turned.png": (clean.transpose(Image.Transpose.ROTATE_90), {"exif": exif}, clean),
        "grey.png": (grey, {}, grey),
        "deep.png": (np.asarray(grey).astype(np.uint16) * 257, {}, grey),
        "palette.png": (palette, {}, palette),
    }
    for name, (image, options, expected) in forms.items():
        assert np.array_equal(read_photo(save(image, tmp_path / name, **options)), expected.convert("RGB")), name
    assert len(list_images(tmp_path)) == len(forms)


@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    content = save(picture(), tmp_path / "huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    (tmp_path / "huge.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(InpaintlabError, match="limit of 128,000,000 pixels"):
        read_photo(tmp_path / "huge.png")


@given(images=st.integers(1, 20), share=st.integers(1, 4), ranks=st.integers(1, 3), start=st.integers(0, 30))
def test_order_is_whole_epochs_whatever_the_ranks_or_the_start(images, share, ranks, start):
    whole = list(draws(images, 0, share * ranks, range(40)))
    by_rank = zip(*(draws(images, 0, share * ranks, range(start, 40), rank, ranks) for rank in range(ranks)))
    assert [[draw for part in parts for draw in part] for parts in by_rank] == whole[start:]
    order = [index for batch in whole for index, _ in batch]
    assert sorted(order[:images]) == sorted(order[images : 2 * images]) == list(range(images))


def test_workers_and_epochs_repeat_nothing_and_change_nothing(tmp_path):
    images = list_images(write_photos(tmp_path / "d", ["only.png"], size=(200, 150)))
    samples = TrainingSet(images, build_mask_sampler("large"), 32, seed=0, zoom=4)
    alone, shared = (list(load(samples, draws(1, 0, 2, range(8)), workers)) for workers in (0, 2))
    torch.testing.assert_close(alone, shared, rtol=0, atol=0)
    for field in (0, 1):
        assert len(torch.cat([batch[field] for batch in shared]).unique(dim=0)) == 16


@pytest.mark.parametrize("mask_name", ["masks/a.png", "photos/a_mask000.png"])
def test_paired_masks_get_their_images_crop_and_flip(tmp_path, mask_name):
    save(box_mask().convert("RGB"), tmp_path / "photos/a.png")
    masks = build_mask_sampler(
        "folder", f"mask.root={save(box_mask(), tmp_path / mask_name).parent}", "mask.paired=true"
    )
    batch = TrainingSet(list_images(tmp_path / "photos").photos(), masks, 40, seed=0)[next(draws(1, 0, 20, range(1)))]
    assert torch.equal(batch.image[:, :1] > 127, batch.mask) and len(batch.mask.unique(dim=0)) > 9


def test_one_corrupt_image_is_replaced_reproducibly_and_many_stop_the_run(tiny, photos):
    root = shutil.copytree(photos, Path("d"))
    command = [*tiny, "dataset.root=d", "steps=12"]
    (root / "train/t3.png").write_bytes((root / "train/t3.png").read_bytes()[:500])
    for workers in (0, 2):
        assert "t3.png" in cli(*command, f"workers={workers}", f"run_dir=w{workers}").succeeded().output
    assert Path("w0/weights.safetensors").read_bytes() == Path("w2/weights.safetensors").read_bytes()
    assert read_json("w2/status.json")["unreadable_images"] == 1

    for index in range(4):
        (root / f"train/t{index}.png").write_text("")
    cli(*command, "workers=2", "run_dir=many").refused("unreadable", "max_unreadable")
    (root / "val/v0.png").write_text("")
    cli(*command, "run_dir=val").refused("v0.png")


@pytest.mark.parametrize("multirun", [[], ["-m"]])
def test_awkward_paths_need_only_shell_quoting(tiny, photos, multirun):
    root = shutil.copytree(photos, Path("my photos, (v=2) [é] it's").resolve())
    cli(*tiny, *multirun, f"dataset.root={root}", "run_dir=out, [a=b] é").succeeded()
    assert len(list(Path("out, [a=b] é").rglob("weights.safetensors"))) == 1


def test_check_reports_what_it_finds(tiny, photos):
    clean = cli("check", *tiny[1:], "run_dir=clean").succeeded()
    assert "11 training and 7 validation" in clean.output and "Hole ratios" in clean.output
    assert [path.name for path in Path("clean").iterdir()] == ["check.png"]

    root = shutil.copytree(photos, Path("d"))
    (root / "train/broken.jpg").write_text("")
    shutil.copy(root / "val/v2.png", root / "train/twin.png")
    save(ImageOps.invert(box_mask()), Path("masks/m.png"))
    faults = "dataset.root=d", "mask=folder", "mask.root=masks", "recipe=mswtn", "pretrained.vgg16=absent.pth"
    cli("check", *tiny[1:], *faults).refused("broken.jpg", "twin.png", "v2.png", "inverted", "absent.pth")


def test_one_corrupt_mask_is_replaced_and_check_names_it(tiny):
    for index in range(3):
        save(box_mask(), Path(f"masks/{index}.png"))
    Path("masks/bad.png").write_text("")
    options = *tiny[1:], "mask=folder", "mask.root=masks", "steps=12", "run_dir=run"
    cli("check", *options).refused("1 masks are unreadable", "bad.png")
    cli("train", *options).succeeded()
    assert "bad.png" in Path("run/unreadable.txt").read_text()


def test_native_crops_are_the_photos_own_pixels_and_a_small_photo_is_enlarged():
    rows, columns = np.mgrid[:150, :200]
    for side in ("train", "val"):
        save(np.dstack([rows, columns, 0 * rows + len(side)]).astype(np.uint8), Path(f"d/{side}/large.png"))
    save(picture((20, 50)), Path("d/train/small.png"))
    options = "dataset=folder", "dataset.root=d", "image_size=32", "flip=false", "crop=native"
    samples = build_datamodule(*options).training_set
    crops = [samples.sample(0, position)[0].astype(int) for position in range(40)]
    assert all((np.diff(crop[..., 0], axis=0) == 1).all() and (np.diff(crop[..., 1]) == 1).all() for crop in crops)
    assert np.ptp([crop[0, 0, :2] for crop in crops], axis=0).min() > 90
    assert samples.sample(1, 0)[0].shape == (32, 32, 3)
    with pytest.raises(InpaintlabError, match="cannot have a zoom"):
        build_datamodule(*options, "zoom=2")
