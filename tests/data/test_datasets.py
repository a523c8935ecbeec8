"""Layouts, splits, the index and `prepare`."""

import io
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from support import PROCESSES, cli, picture, pixels, read_json, write_photos

from inpaintlab import InpaintlabError
from inpaintlab.data.celebahq import MAPPING, celebahq
from inpaintlab.data.datasets import folder, places365
from inpaintlab.data.demo import demo
from inpaintlab.images import index as folder_index
from inpaintlab.images import listing
from inpaintlab.storage.records import cache_folder

CLASSES = ["a/airfield/00000001.jpg", "a/alley/00000001.jpg", "b/bakery/shop/00000001.jpg"]
VAL = ["Places365_val_00000001.jpg", "Places365_val_00000002.jpg"]


def touch(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return str(root)


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("data_256", "val_256"),
        ("data_large", "val_large"),
        ("train_256_places365standard/data_256", "val_256/val_256"),
        ("data_256_standard", "val_256"),
        ("data_large_standard", "val_large"),
        ("places365_standard/train", "places365_standard/val"),
        ("train", "val"),
    ],
)
def test_places_layouts(tmp_path, train, val):
    touch(tmp_path / train, [*CLASSES, ".DS_Store", "a/._00000001.jpg", "Thumbs.db"])
    touch(tmp_path / val, VAL)
    split = places365(touch(tmp_path, ["test_256/Places365_test_00000001.jpg", "places365_val.txt"]))
    assert (split.train.names(), split.val.names()) == (CLASSES, VAL)


def test_celebamask_layout_uses_celebas_validation_partition(tmp_path):
    touch(tmp_path, [*(f"CelebA-HQ-img/{index}.jpg" for index in range(5)), "CelebAMask-HQ-mask-anno/0/00000_hair.png"])
    numbers = [162_770, 162_771, 7, 182_637, 182_638]
    lines = ["idx  orig_idx  orig_file", *(f"{index}  {n - 1}  {n:06}.jpg" for index, n in enumerate(numbers))]
    (tmp_path / MAPPING).write_text("\n".join(lines))
    for root in (tmp_path, tmp_path / "CelebA-HQ-img"):
        split = celebahq(str(root))
        assert (split.val.names(), len(split.train), split.is_papers) == (["1.jpg", "3.jpg"], 3, True)
    assert not celebahq(str(tmp_path), "ndmal").is_papers


def test_flat_celeba_layouts_hold_out_the_same_photos(tmp_path):
    one_based = touch(tmp_path / "a", [f"data256x256/{index + 1:05}.jpg" for index in range(300)])
    kaggle = touch(tmp_path / "b", [f"celeba_hq_256/{index:05}.jpg" for index in range(300)])
    for name, count in (("mswtn", 30), ("ndmal", 20)):
        first, second = celebahq(one_based, name), celebahq(kaggle, name)
        assert [int(name[:5]) - 1 for name in first.val.names()] == [int(name[:5]) for name in second.val.names()]
        assert (len(first.val), len(first.train), first.is_papers) == (count, 300 - count, False)


def test_stargan_layout(tmp_path):
    split = celebahq(
        touch(tmp_path, [f"celeba_hq/{path}.jpg" for path in ("train/male/1", "train/female/2", "val/male/3")])
    )
    assert (split.train.names(), split.val.names()) == (["female/2.jpg", "male/1.jpg"], ["male/3.jpg"])


@pytest.mark.parametrize("form", ["{}\n{}", "\ufeff{}\r\n\r\n{}\r\n\r\n", "  {} \n\n{}\n"])
def test_lists_as_people_save_them(tmp_path, form):
    (tmp_path / "faces.txt").write_bytes(form.format(0, 2).encode())
    faces = touch(tmp_path / "faces", [f"data256x256/{index:05}.jpg" for index in range(1, 5)])
    assert celebahq(faces, val_list="faces.txt").val.names() == ["00001.jpg", "00003.jpg"]
    (tmp_path / "places.txt").write_bytes(form.format(f"{VAL[0]} 165", f"{VAL[1]} 0").encode())
    places = touch(tmp_path / "places", [f"val_256/{name}" for name in (*VAL, "extra.jpg")])
    assert places365(places, val_list="places.txt").val.names() == VAL


def test_a_list_names_the_images_that_are_missing(tmp_path):
    (tmp_path / "list.txt").write_text("a.jpg\ngone.jpg")
    with pytest.raises(InpaintlabError, match="gone"):
        folder(touch(tmp_path / "d", ["a.jpg", "b.jpg"]), val_list="list.txt")


@pytest.mark.parametrize("dataset", [places365, celebahq])
def test_an_unrecognised_layout_says_what_was_found_and_expected(tmp_path, dataset):
    with pytest.raises(InpaintlabError, match=r"Found: holiday/.*Expected: .*256"):
        dataset(touch(tmp_path / "d", ["holiday/beach.jpg"]))


def test_adding_files_to_a_flat_folder_moves_none(tmp_path):
    before = folder(touch(tmp_path / "d", [f"{index}.jpg" for index in range(200)]))
    sides = set(before.train.names()), set(before.val.names())
    after = folder(touch(tmp_path / "d", [f"{index}.jpg" for index in range(200, 1000)]))
    assert sides[0] < set(after.train.names()) and sides[1] < set(after.val.names())
    assert 70 < len(after.val) < 130


def test_demo_holds_out_whole_photos():
    train, val = ({name.split("-")[0] for name in side.names()} for side in (demo().train, demo().val))
    assert len(train) == 7 and len(val) == 2 and not train & val


def test_the_index_is_reused_until_a_folder_changes(tmp_path, monkeypatch):
    root, walks, walk = tmp_path / "d", [], folder_index._walk
    touch(root, ["a/b/1.jpg"])
    (root / "a/loop").symlink_to(root)
    monkeypatch.setattr(folder_index, "_walk", lambda path: walks.append(path) or walk(path))
    assert listing.list_images(root).names() == listing.list_images(root).names() == ["a/b/1.jpg"]
    assert len(walks) == 1 and [path.name for path in root.iterdir()] == ["a"]

    stamp = (root / "a/b").stat()
    (root / "a/b/1.jpg").rename(root / "a/b/2.JPG")
    os.utime(root / "a/b", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert listing.list_images(root).names() == ["a/b/2.JPG"]

    for index in cache_folder("index").glob("*.arrow"):
        index.write_bytes(b"damaged")
    assert len(listing.list_images(root)) == 1


def count_and_note_walks(root, cache):
    os.environ["INPAINTLAB_CACHE"], walks, walk = cache, [], folder_index._walk
    folder_index._walk = lambda path: walks.append(path) or walk(path)
    return len(listing.list_images(root)), len(walks)


def test_concurrent_jobs_walk_once(tmp_path):
    touch(tmp_path / "d", [f"{index % 7}/{index}.jpg" for index in range(3000)])
    with ProcessPoolExecutor(4, PROCESSES, max_tasks_per_child=1) as pool:
        results = list(pool.map(count_and_note_walks, [tmp_path / "d"] * 4, [str(tmp_path / "cache")] * 4))
    assert sorted(results) == [(3000, 0)] * 3 + [(3000, 1)]


def test_prepare_resizes_resumes_and_names_bad_files(tmp_path):
    write_photos(tmp_path / "src/data_large", [*CLASSES, "a/alley/00000001.png"], size=(64, 48))
    write_photos(tmp_path / "src/val_large", VAL, size=(48, 64))
    (tmp_path / "src/data_large/bad.jpg").write_text("not a photo")
    command = "prepare", "src", "-o", "out", "--size", "24"
    cli(*command).refused("bad.jpg")
    split = places365("out")
    assert (len(split.train), len(split.val)) == (4, 2) and pixels(split.val.path(0)).shape == (32, 24, 3)

    (tmp_path / "src/data_large/bad.jpg").unlink()
    split.train.path(0).unlink()
    written = split.train.path(1).stat().st_mtime_ns
    cli(*command).succeeded()
    assert split.train.path(0).exists() and split.train.path(1).stat().st_mtime_ns == written
    cli(*command[:-1], "32").refused("size 24")
    cli("prepare", "src", "-o", "src/out").refused("inside")


def test_prepare_reads_parquet_shards(tmp_path):
    (tmp_path / "hub/data").mkdir(parents=True)
    for name, count in (("train-00000-of-00002", 3), ("train-00001-of-00002", 2), ("validation-00000-of-00001", 2)):
        files = [io.BytesIO() for _ in range(count)]
        for index, file in enumerate(files):
            picture((32, 32), index).save(file, "PNG")
        table = pa.table(
            {"image": [{"bytes": file.getvalue(), "path": "same.png"} for file in files], "label": range(count)}
        )
        pyarrow.parquet.write_table(table, tmp_path / f"hub/data/{name}.parquet")
    with pytest.raises(InpaintlabError, match="inpaintlab prepare"):
        celebahq("hub")
    cli("prepare", "hub", "-o", "out", "--size", "32").succeeded()
    split = celebahq("out")
    assert (len(split.train), len(split.val), read_json("out/prepared.json")["complete"]) == (5, 2, True)
    assert np.array_equal(pixels(split.val.path(1)), np.asarray(picture((32, 32), 1)))
