"""Lists of images, on their own and as a choice among a folder's."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import box_mask, cli, save, write_photos

from inpaintlab import InpaintlabError
from inpaintlab.images.listing import list_images

WANTED = ["field/café, 1.jpg", "field/scan 2.jpg", "sea/b.png"]


def touch(names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


@pytest.fixture
def val():
    touch(f"data/val/{name}" for name in [*WANTED, "field/scan.jpg", "sea/c.png"])
    touch(["data/train/sea/b.png"])
    return list_images(Path("data/val"))


def listed(text, name="list.txt", encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)


def lines(form, header="", end="\n"):
    rows = [
        form.format(path=name, name=Path(name).name, key=name[:-4], cwd=Path.cwd(), row=row)
        for row, name in enumerate(reversed(WANTED))
    ]
    return header + end.join(rows)


def chosen(images, path):
    return images.select(images.in_list(path)).names()


PATHS = {
    "flist": {"form": "{cwd}/data/val/{path}"},
    "dot": {"form": "./data/val/{path}", "end": "\r\n\r\n"},
    "dots": {"form": "data/train/../val/{path}"},
    "class": {"form": "data/val/{path} 7"},
    "no suffix": {"form": "data/val/{key}"},
    "quoted": {"form": '"data/val/{path}"', "header": "\ufefffile name\r\n", "end": "\r\n"},
    "comment": {"form": "data/val/{path}", "header": "# chosen on Monday\n"},
    "table": {"form": '{row},"data/val/{path}",sea', "header": "Our photos,,\n,,\nid,image,label\n"},
    "semicolons": {"form": "data/val/{path};3;", "header": "Bild;Klasse;\n"},
    "tabs": {"form": "3\tdata/val/{key}", "header": "class\tpath\n"},
}


@pytest.mark.parametrize("form", PATHS)
@pytest.mark.parametrize("slash", ["/", "\\"])
def test_lists_of_paths(val, form, slash):
    path = listed(lines(**PATHS[form]).replace("/", slash))
    alone = list_images(path)
    assert chosen(val, path) == alone.names() == WANTED and alone.folder.samefile("data/val")
    assert alone.hashes().tolist() == val.select(val.in_list(path)).hashes().tolist()


@pytest.mark.parametrize(
    "form",
    ["{path}", "/{path} 0", "{key}", "{key} 3", "{name} 165", "val/{path}", "/mnt/old/val/{path}", "D:\\val\\{path}"],
)
def test_lists_of_names_in_a_folder(val, form):
    assert chosen(val, listed(lines(form))) == WANTED


def test_a_list_finds_its_files_from_its_own_place(val):
    for name, form in (("data/val/a.flist", "{path}"), ("data/lists/a.flist", "val/{path}")):
        assert list_images(listed(lines(form), name, "utf-16")).names() == WANTED


def test_a_number_is_part_of_the_name_that_has_it():
    touch(["d/scan.jpg", "d/scan 2.jpg", "d/b.jpg"])
    assert chosen(list_images(Path("d")), listed("scan 2")) == ["scan 2.jpg"]
    with pytest.raises(InpaintlabError, match="not in d: scan 3"):
        chosen(list_images(Path("d")), listed("b\nscan 2\nscan 3"))


def test_the_training_list_of_places365_fits_each_layout():
    path = listed("/a/airfield/00000001.jpg 0\n/b/bakery/shop/00000002.jpg 31")
    for root, folders in {
        "official": ["data_256/a/airfield", "data_256/b/bakery/shop"],
        "easy": ["airfield", "bakery-shop"],
    }.items():
        touch(f"{root}/{folder}/0000000{number}.jpg" for folder in folders for number in (1, 2))
        assert chosen(list_images(Path(root)), path) == [f"{folders[0]}/00000001.jpg", f"{folders[1]}/00000002.jpg"]


def test_what_a_list_cannot_mean_is_refused(val):
    for text, cause in (
        ("sea/b.png\nsea/gone.png", "1 images that are not in data/val: sea/gone.png"),
        ("sea/typo\nsea/b", "not in data/val: sea/typo"),
        ("data/train/sea/b.png", "not in data/val"),
        ("sea/scan.jpg", "not in data/val"),
        ("\n", "lists no images"),
    ):
        with pytest.raises(InpaintlabError, match=cause):
            val.in_list(listed(text))
    with pytest.raises(InpaintlabError, match=r"could be any of train/sea/b\.png, val/sea/b\.png"):
        list_images(Path("data")).in_list(listed("b.png 4"))
    with pytest.raises(InpaintlabError, match=r"do not exist: gone\.png"):
        list_images(listed("gone.png\ndata/val/sea/b.png"))
    with pytest.raises(InpaintlabError, match="not UTF-8"):
        list_images(listed("café.jpg", encoding="cp1252"))


def test_a_lists_index_follows_the_list_and_its_files(val):
    assert list_images(listed("data/val/sea/b.png")).names() == ["b.png"]
    assert list_images(listed("data/val/sea/c.png")).names() == ["c.png"]
    Path("data/val/sea/c.png").unlink()
    with pytest.raises(InpaintlabError, match="do not exist"):
        list_images(Path("list.txt"))


@given(names=st.sets(st.from_regex(r"[ab1é#'][ab1 ,;.()]{0,5}[ab1]\.jpg", fullmatch=True), min_size=2, max_size=6))
def test_any_names_one_a_line(tmp_path_factory, names):
    folder = tmp_path_factory.mktemp("names")
    touch(folder / name for name in names)
    wanted = sorted(names)[::2]
    path = listed("\n".join(wanted), folder / "list.txt")
    assert chosen(list_images(folder), path) == list_images(path).names() == wanted


def test_predict_takes_lists(trained):
    write_photos(Path("photos"), ["x/a.jpg", "x/b.jpg", "y/c.jpg"], (48, 40))
    for name in ("x/a", "x/b", "y/c"):
        save(box_mask(), Path(f"holes/{name}.png"))
    table = listed("mask,image\nholes/x/a.png,photos/x/a.jpg\nholes/y/c.png,photos/y/c.jpg\n", "pairs.csv")
    cli("predict", trained["ndmal"], table, table, "-o", "both").succeeded()
    cli("predict", trained["ndmal"], listed("photos/x/b.jpg"), "holes", "-o", "one").succeeded()
    assert sorted(map(str, Path().glob("[bo]*/**/*.png"))) == ["both/x/a.png", "both/y/c.png", "one/b.png"]
