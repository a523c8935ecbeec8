"""A `predict` command to try, with files that exist."""

import shlex
import shutil
import sys
from pathlib import Path

from PIL import Image

from inpaintlab.config.schema import Train
from inpaintlab.evaluation.cases import Cases
from inpaintlab.evaluation.mask_sets import mask_sets
from inpaintlab.images.pictures import save_png
from inpaintlab.runs.inputs import open_dataset


def example_command(settings: Train, folder: Path) -> str:
    """Write a run's first test photo and its mask into `folder`, and return the command that fills it."""
    photos = open_dataset(settings).val
    case = Cases(photos, mask_sets(settings.protocol, photos), settings.image_size, settings.protocol.seed)[[0]][-1]
    photo, mask = folder / "photo.png", folder / "mask.png"
    save_png(Image.fromarray(case.image), photo)
    save_png(Image.fromarray(case.hole), mask)
    return shlex.join(
        [*_program(), "predict", *map(_short, (settings.folder, photo, mask)), "-o", _short(folder / "filled")]
    )


def _program() -> list[str]:
    """How to call inpaintlab from the user's shell, in which `make demo` has activated no environment."""
    own = Path(sys.executable).with_name("inpaintlab")
    if not own.exists():
        return [sys.executable, "-m", "inpaintlab"]
    return ["inpaintlab" if shutil.which("inpaintlab") == str(own) else _short(own)]


def _short(path: Path) -> str:
    return f"./{path.relative_to(Path.cwd())}" if path.is_relative_to(Path.cwd()) else str(path)
