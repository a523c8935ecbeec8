"""`inpaintlab predict`"""

import argparse
import sys
import warnings

from tqdm import tqdm

from inpaintlab.images.mask_rule import MaskRule
from inpaintlab.inference.folders import Prediction
from inpaintlab.inference.inpainter import load
from inpaintlab.inference.tasks import Plan


def main(arguments: argparse.Namespace) -> int:
    rule = MaskRule.of(arguments.hole, arguments.labels)
    plan = Plan(arguments.images, arguments.masks, arguments.output, arguments.format, arguments.pair)
    prediction = Prediction(plan, rule, arguments.dilate, arguments.quality)
    inpainter = load(arguments.run, arguments.device, arguments.precision, arguments.compile, arguments.allow_class)
    failures, total = 0, len(prediction)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: tqdm.write(f"warning: {message}", sys.stderr)
        for problem in tqdm(prediction.run(inpainter.filler), total=total, unit="photo", disable=None):
            if problem:
                failures += 1
                tqdm.write(f"error: {problem}", sys.stderr)
    for note in plan.notes:
        print(note, file=sys.stderr)
    print(f"Filled {total - failures:,} of {total:,} photos: {arguments.output}")
    return int(failures > 0)
