"""`inpaintlab predict`"""

import logging
import sys
import warnings
from pathlib import Path

from inpaintlab import progress
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.mask_rule import MaskRule
from inpaintlab.inference.folders import Prediction
from inpaintlab.inference.inpainter import load
from inpaintlab.inference.photo import Margins
from inpaintlab.inference.tasks import Plan

log = logging.getLogger(__name__)


def predict(
    run: str,
    images: Path,
    masks: Path | None,
    output: Path,
    *,
    hole: str,
    labels: str | None,
    pair: str | None,
    merge: bool,
    extend: Margins | None,
    format: str | None,
    quality: int | None,
    dilate: int,
    value_range: list[int] | None,
    device: str,
    precision: str,
    compile: bool,
    allow_class: str | None,
    seed: int,
    max_size: int | None,
    runtime: str | None,
) -> int:
    """Fill the photos, and return the exit code. The arguments are the command's."""
    if not masks and not extend:
        raise InpaintlabError("Name the masks, or give --extend LEFT,TOP,RIGHT,BOTTOM")
    if not masks and (hole != "white" or labels or dilate):
        raise InpaintlabError("--hole, --labels and --dilate are for masks, and none are named")
    rule = MaskRule.of(hole, labels)
    plan = Plan(images, masks, output, format, pair, merge)
    prediction = Prediction(plan, rule, dilate, quality, value_range, extend)
    inpainter = load(run, device, precision, compile, allow_class, seed, max_size, runtime)
    failures, total = 0, len(prediction)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: log.warning(message)
        for problem in progress.bar(prediction.run(inpainter.filler), "filling", total, unit="photo"):
            if problem:
                failures += 1
                log.error(problem)
    for note in filter(None, [*plan.notes, inpainter.filler.shrinking_note()]):
        print(note, file=sys.stderr)
    print(f"Filled {total - failures:,} of {total:,} photos: {output}")
    return int(failures > 0)
