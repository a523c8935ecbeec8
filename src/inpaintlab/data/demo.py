"""`dataset=demo`: tiles of the openly licensed photos that ship inside scikit-image and scikit-learn."""

import importlib.util
from itertools import cycle, permutations, product
from pathlib import Path

from filelock import FileLock
from PIL import Image

from inpaintlab.data.splits import Split, photos_in
from inpaintlab.images.decoding import read_photo, resize_shorter_side
from inpaintlab.images.pictures import save_png
from inpaintlab.storage.records import cache_folder

SCIKIT_IMAGE, SCIKIT_LEARN = "skimage/data", "sklearn/datasets/images"
# Whole photos are held out, so no validation tile overlaps a training tile. Credits: docs/data.md.
PHOTOS = {
    "train": [
        f"{SCIKIT_IMAGE}/astronaut.png",
        f"{SCIKIT_IMAGE}/coffee.png",
        f"{SCIKIT_IMAGE}/rocket.jpg",
        f"{SCIKIT_IMAGE}/retina.jpg",
        f"{SCIKIT_IMAGE}/camera.png",
        f"{SCIKIT_IMAGE}/brick.png",
        f"{SCIKIT_LEARN}/china.jpg",
    ],
    "val": [f"{SCIKIT_IMAGE}/chelsea.png", f"{SCIKIT_LEARN}/flower.jpg"],
}
SHORTER_SIDE, TILE, STRIDE = 384, 256, 64


def demo() -> Split:
    root = cache_folder("demo-v1")
    with FileLock(root / ".lock"):
        if not (root / ".complete").exists():
            for side, photos in PHOTOS.items():
                for photo in photos:
                    _write_tiles(photo, root / side)
            (root / ".complete").touch()
    return Split("whole photos held out", False, lambda: photos_in(root / "train"), lambda: photos_in(root / "val"))


def _write_tiles(photo: str, folder: Path) -> None:
    package, name = photo.split("/", 1)
    spec = importlib.util.find_spec(package)
    assert spec is not None and spec.origin is not None
    path = Path(spec.origin).parent / name
    image = resize_shorter_side(read_photo(path), SHORTER_SIDE)
    corners = product(*(range(0, side - TILE + 1, STRIDE) for side in (image.height, image.width)))
    # From so few photos a model would learn their colours by heart, so training tiles swap channels.
    orders = cycle(permutations("RGB") if folder.name == "train" else ["RGB"])
    for (top, left), order in zip(corners, orders):
        tile = image.crop((left, top, left + TILE, top + TILE))
        save_png(Image.merge("RGB", list(map(tile.getchannel, order))), folder / f"{path.stem}-{top}-{left}.png")
