"""`inpaintlab predict`"""

import argparse
import sys
import warnings

from tqdm import tqdm

from inpaintlab.inference.folders import Prediction
from inpaintlab.inference.inpainter import load


def main(arguments: argparse.Namespace) -> int:
    prediction = Prediction(arguments.images, arguments.masks, arguments.output)
    inpainter = load(arguments.run, arguments.device, arguments.precision, arguments.compile, arguments.allow_class)
    failures, total = 0, len(prediction.tasks)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: tqdm.write(f"warning: {message}", sys.stderr)
        outcomes = prediction.run(inpainter.filler, arguments.hole, arguments.dilate)
        for problem in tqdm(outcomes, total=total, unit="photo", disable=None):
            if problem:
                failures += 1
                tqdm.write(f"error: {problem}", sys.stderr)
    print(f"Filled {total - failures:,} of {total:,} photos: {arguments.output}")
    return int(failures > 0)
