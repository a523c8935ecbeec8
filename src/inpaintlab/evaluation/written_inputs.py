"""`write_inputs=true`: writing a test's images, masked images and masks, so that any model can take the same test."""

import logging
import os
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from inpaintlab import progress
from inpaintlab.data.loading import load
from inpaintlab.evaluation.cases import Case, Cases
from inpaintlab.images.formats import is_image_name
from inpaintlab.images.index import key_of
from inpaintlab.images.pictures import save_png
from inpaintlab.runs import migrate
from inpaintlab.storage.ownership import holds, require_replaceable

SOFTWARE = "inpaintlab write_inputs"  # The tag by which these files are known for ours.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Writer:
    folder: Path

    def __call__(self, case: Case) -> None:
        name = f"{case.mask_set}/{key_of(case.name)}.png"
        pictures = {
            f"images/{key_of(case.photo_name)}.png": case.image,
            f"masked/{name}": np.where(case.hole[..., None], np.uint8(0), case.image),
            f"masks/{name}": case.hole.view(np.uint8) * 255,
        }
        for path, pixels in pictures.items():
            save_png(Image.fromarray(pixels), self.folder / path, SOFTWARE)


def earlier_inputs(folder: Path) -> list[Path]:
    """The pictures that an earlier test has left in `folder`. Raises if any other lies among them."""
    walks = (step for name in ("images", "masked", "masks") for step in os.walk(folder / name))
    found = [Path(parent, name) for parent, _, names in walks for name in names if is_image_name(name)]
    untagged = [path for path in found if not holds(path, SOFTWARE.encode())]
    require_replaceable(sorted(set(untagged) - migrate.written_inputs(folder, untagged)), are_ours=False)
    return found


def write_inputs(cases: Cases, folder: Path, workers: int) -> None:
    """Write `images/`, `masked/<set>/` and `masks/<set>/`, in which white is the hole, for this test alone."""
    cases.require_distinct_names()
    for path in earlier_inputs(folder):
        path.unlink()
        with suppress(OSError):
            path.parent.rmdir()  # Once it is empty.
    requests = [[index] for index in range(len(cases.images))]
    with closing(load(replace(cases, fill=_Writer(folder)), requests, workers)) as written:
        for _ in progress.bar(written, "writing inputs", len(requests)):
            pass
    log.info(f"Inputs: {folder}")
