"""Lists of images, on their own and as a choice among a folder's."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import box_mask, cli, save, write_photos

from inpaintlab import InpaintlabError
from inpaintlab.images.arrays import read_mask
from inpaintlab.images.contents import contents_id
from inpaintlab.images.listing import list_images
from inpaintlab.images.mask_rule import MaskRule
from inpaintlab.images.pairing import Partners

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


@pytest.fixture
def pairs():
    touch(f"{folder}/{name}.png" for folder in ("seg", "shots", "masks", "face_mask") for name in "abc")


@pytest.mark.parametrize(
    ("header", "row", "photos", "masks"),
    [
        ("label,image", "seg/{}.png,shots/{}.png", "shots", "seg"),
        ("id;Segmentation;Bild", "7;seg/{}.png;shots/{}.png", "shots", "seg"),
        ("image\tlabel", "face_mask/{}.png\tseg/{}.png", "face_mask", "seg"),
        ("mask_path,masked_image,image", "seg/{}.png,masks/c.png,shots/{}", "shots", "seg"),
        ("", "masks/{}.png shots/{}.png", "shots", "masks"),
    ],
)
def test_the_header_chooses_the_columns_and_each_row_is_a_pair(pairs, header, row, photos, masks):
    table = listed("\n".join([header, row.format("a", "b"), row.format("b", "a")]))
    images = list_images(table)
    partners = Partners(list_images(table, masks=True), "mask")
    assert images.folder.name == photos and images.names() == ["a.png", "b.png"]
    assert partners.only("a.png", Path(photos, "a.png")).samefile(f"{masks}/b.png")
    with pytest.raises(InpaintlabError, match=r"list\.txt has no mask for 1 of 3 images: c\.png\. A photo with"):
        partners.require_all(list_images(Path(photos)))


def test_other_pairs_are_other_masks_to_a_run(pairs):
    def identity(first, second):
        table = listed(f"image,mask\nshots/a.png,seg/{first}.png\nshots/b.png,seg/{second}.png")
        return contents_id(list_images(table, masks=True))

    assert identity("b", "a") != identity("a", "b") == contents_id(list_images(listed("seg/a.png\nseg/b.png")))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("shots/a.png,shots/b.png,shots/c.png", "which of its columns"),
        ("shots/a.png shots/b.png", "which of its columns"),
        ("left,right\nseg/a.png,shots/a.png", "which of its columns"),
        ("image,mask\n1,shots/a.png,seg/a.png", "which of its columns"),
        ("image,mask\ngone/a,seg/a.png", "which of its columns"),
        ("1,shots/a.png\nshots/b.png", "do not exist: 1,shots"),
        ('shots/a.png,"open\nshots/b.png,x', "as a table"),
        ("shots/typo\nshots/b.png", "do not exist: shots/typo"),
        ('["shots/a.png", "shots/b.png"]', "is a JSON file"),
        ('[\n  "shots/a.png",\n  "shots/b.png"\n]', "is a JSON file"),
        ('{"file": "shots/a.png"}\n{"file": "shots/b.png"}', "is a JSON file"),
    ],
)
def test_a_list_that_could_be_misread_is_refused(pairs, text, cause):
    with pytest.raises(InpaintlabError, match=cause):
        list_images(listed(text))


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (
            '{"images": [{"file_name": "a.png"}], "annotations": [' + '{"segmentation": [[1, 2]]},' * 999 + "{}]}",
            "COCO",
        ),
        ('[{"image_id": 1, "segmentation": {"counts": "ab"}}]', "COCO"),
        ('{\n  "version": "5.4",\n  "shapes": [],\n  "imagePath": "a.png"\n}', "LabelMe"),
        ('<?xml version="1.0"?>\n<annotations>\n<image name="a.png"/></annotations>', "CVAT"),
        ("<annotation><filename>a.png</filename></annotation>", "XML"),
        ("0 0.5 0.5 0.25 0.25\r\n", "YOLO"),
        ("3 0.1 0.1 0.9 0.1 0.5 1", "YOLO"),
    ],
    ids=lambda value: value[:12],
)
def test_an_annotation_file_is_named_in_one_line(text, kind):
    for read in (lambda path: list_images(path, masks=True), lambda path: read_mask(path, MaskRule())):
        with pytest.raises(InpaintlabError, match=rf"^list\.txt is an? {kind} .{{,90}}masks exported as PNG.{{,80}}$"):
            read(listed(text))
