"""Scoring any inpainter that is given as a function of two PIL images."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image

from inpaintlab.builders import build
from inpaintlab.components import Component, find_class, target_of
from inpaintlab.distributed import watchdog
from inpaintlab.errors import InpaintlabError, naming
from inpaintlab.evaluation.cases import Case
from inpaintlab.images.arrays import as_photo
from inpaintlab.images.index import hash_of
from inpaintlab.randomness import seeded

Function = Callable[[Image.Image, Image.Image], Any]


def build_function(component: Component) -> Function:
    """The inpainter that `inpainter._target_` names: a function of an image and a mask, or whatever makes one."""
    target, arguments = find_class(target_of(component)), [key for key in component if not key.startswith("_")]
    try:
        inspect.signature(target).bind("image", "mask", **dict.fromkeys(arguments))
        is_the_function = not inspect.isclass(target)
    except (TypeError, ValueError):
        is_the_function = False
    function = build(component | {"_partial_": True} if is_the_function else component, "inpainter")
    if not callable(function):
        raise InpaintlabError(f"inpainter ({target_of(component)}) is no function of an image and a mask")
    return function


def fill_by(function: Function, seed: int, device: torch.device, case: Case) -> None:
    """Give `case` the function's answer. The function sees black in the hole, and a mask that is white there."""
    masked, mask = np.where(case.hole[..., None], np.uint8(0), case.image), case.hole * np.uint8(255)
    watchdog.arm()  # The limit holds for each image, since a diffusion model may need minutes for a batch.
    with seeded([seed, hash_of(f"{case.mask_set}/{case.name}")], device), naming(f"The inpainter, on {case.path},"):
        answer = function(Image.fromarray(masked), Image.fromarray(mask))
    try:
        picture, size = as_photo(answer), case.hole.shape[::-1]
    except ValueError as error:
        raise InpaintlabError(f"The inpainter's answer for {case.path} is no picture: {error}") from error
    case.was_resized = picture.size != size
    case.filled = np.asarray(picture.resize(size, Image.Resampling.BICUBIC))
