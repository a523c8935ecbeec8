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

SCIKIT_LEARNS = ("china.jpg", "flower.jpg")
# Whole photos are held out, so no validation tile overlaps a training tile. Credits: docs/data.md.
PHOTOS = {
    "train": ["astronaut.png", "coffee.png", "rocket.jpg", "retina.jpg", "camera.png", "brick.png", "china.jpg"],
    "val": ["chelsea.png", "flower.jpg"],
}
VARIED_PHOTOS = {
    "train": ["astronaut.png", "retina.jpg", "camera.png", "brick.png", "gravel.png", "hubble_deep_field.jpg"],
    "val": ["chelsea.png", "china.jpg", "coffee.png", "flower.jpg", "rocket.jpg", "grass.png"],
}
SHORTER_SIDE, TILE, STRIDE = 384, 256, 64


def demo(varied: bool = False) -> Split:
    """`varied` holds out six photos in place of two, and takes their tiles in turn."""
    root = cache_folder("demo-varied-v1" if varied else "demo-v1")
    with FileLock(root / ".lock"):
        if not (root / ".complete").exists():
            for side, photos in (VARIED_PHOTOS if varied else PHOTOS).items():
                for photo in photos:
                    _write_tiles(photo, root / side, varied)
            (root / ".complete").touch()
    return Split("whole photos held out", False, lambda: photos_in(root / "train"), lambda: photos_in(root / "val"))


def _write_tiles(photo: str, folder: Path, in_turn: bool) -> None:
    package, inner = ("sklearn", "datasets/images") if photo in SCIKIT_LEARNS else ("skimage", "data")
    spec = importlib.util.find_spec(package)
    assert spec is not None and spec.origin is not None
    path = Path(spec.origin).parent / inner / photo
    image = resize_shorter_side(read_photo(path), SHORTER_SIDE)
    corners = product(*(range(0, side - TILE + 1, STRIDE) for side in (image.height, image.width)))
    # From so few photos a model would learn their colours by heart, so training tiles swap channels.
    orders = cycle(permutations("RGB") if folder.name == "train" else ["RGB"])
    for (top, left), order in zip(corners, orders):
        tile = image.crop((left, top, left + TILE, top + TILE))
        name = f"{top}-{left}-{path.stem}" if in_turn else f"{path.stem}-{top}-{left}"
        save_png(Image.merge("RGB", list(map(tile.getchannel, order))), folder / f"{name}.png")
