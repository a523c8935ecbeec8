"""A `predict` command to try, with files that exist."""

import shlex
import shutil
import sys
from pathlib import Path

from PIL import Image

from inpaintlab.config.builders import open_dataset
from inpaintlab.config.mask_sets import mask_sets
from inpaintlab.config.schema import Train, validate
from inpaintlab.evaluation.cases import Cases
from inpaintlab.images.pictures import save_png
from inpaintlab.launch.jobs import Job


def example_command(job: Job, folder: Path) -> str:
    """Writes the job's first test photo and its mask into `folder`."""
    settings, photos = validate(Train, job.settings), open_dataset(job.settings).val
    case = Cases(photos, mask_sets(settings.protocol, photos), settings.image_size, settings.protocol.seed)[[0]][-1]
    photo, mask = folder / "photo.png", folder / "mask.png"
    save_png(Image.fromarray(case.image), photo)
    save_png(Image.fromarray(case.hole), mask)
    return shlex.join(
        [*_program(), "predict", *map(_short, (job.folder, photo, mask)), "-o", _short(folder / "filled")]
    )


def _program() -> list[str]:
    """`make demo` runs it from an environment that is not activated."""
    own = Path(sys.executable).with_name("inpaintlab")
    if not own.exists():
        return [sys.executable, "-m", "inpaintlab"]
    return ["inpaintlab" if shutil.which("inpaintlab") == str(own) else _short(own)]


def _short(path: Path) -> str:
    return f"./{path.relative_to(Path.cwd())}" if path.is_relative_to(Path.cwd()) else str(path)
