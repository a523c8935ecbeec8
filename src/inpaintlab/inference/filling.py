"""Filling the holes of arrays of any size and depth with a generator of one size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.holes import Hole
from inpaintlab.inference import seams
from inpaintlab.inference.crops import Crop, plan_crops
from inpaintlab.layers.precision import autocast

GPU_BATCH = 8
CPU_BATCH_PIXELS = 256 * 256  # Larger batches are slower on a CPU: they fall out of its cache.


def cpu_batch_size(image_size: int) -> int:
    return max(1, CPU_BATCH_PIXELS // image_size**2)


@dataclass(frozen=True)
class Patch:
    """A crop as the generator takes it: `scaled` pixels at the top left, mirrored out to a square."""

    planes: NDArray
    gap: Hole  # The whole hole within the crop, at the photo's scale.
    crop: Crop
    scaled: tuple[int, int]
    masked: NDArray
    hole: NDArray


def _white(planes: NDArray) -> float:
    return float(np.iinfo(planes.dtype).max) if planes.dtype.kind == "u" else 1.0


def _patch(planes: NDArray, hole: Hole, crop: Crop, size: int) -> Patch:
    # The hole is emptied before any resizing, so nothing that was in it can reach the generator.
    gap = hole[crop.box]
    known = np.where(gap[..., None], planes.dtype.type(0), planes[crop.box])
    shrink = max(1.0, max(gap.shape) / size)
    height, width = (max(1, round(side / shrink)) for side in gap.shape)
    if shrink > 1:
        known = known.astype(np.float32) if known.dtype.kind == "f" else known
        known = cv2.resize(known, (width, height), interpolation=cv2.INTER_AREA).reshape(height, width, -1)
        gap = cv2.resize(gap.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA) > 0
    masked = np.where(gap[..., None], 0, known.astype(np.float32) / np.float32(_white(planes)))
    padding = ((0, size - height), (0, size - width), (0, 0))
    masked = np.pad(np.broadcast_to(masked, (height, width, 3)), padding, mode="symmetric")
    return Patch(
        planes, hole[crop.box], crop, (height, width), masked, np.pad(gap[..., None], padding, mode="symmetric")
    )


def _paste(patch: Patch, output: NDArray) -> None:
    planes, fills = patch.planes, patch.crop.fills
    output = np.where(patch.hole, output, patch.masked)[: patch.scaled[0], : patch.scaled[1]]
    if planes.shape[2] == 1:
        output = output.mean(2, keepdims=True)
    shrink = max(fills.shape) / max(patch.scaled)
    if has_seam := shrink >= seams.LEAST_SHRINK:
        # Enlarged together with its surroundings, the fill would step up to them within one coarse pixel.
        output = seams.extended(output, patch.hole[: patch.scaled[0], : patch.scaled[1], 0])
    if patch.scaled != fills.shape:
        output = cv2.resize(output, fills.shape[::-1], interpolation=cv2.INTER_CUBIC).reshape(*fills.shape, -1)
    if has_seam:
        seams.blend(output.clip(0, 1, out=output), planes[patch.crop.box], _white(planes), patch.gap, shrink)
    values = output[fills].clip(0, 1) * _white(planes)
    planes[patch.crop.box][fills] = np.rint(values) if planes.dtype.kind == "u" else values


class Filler:
    def __init__(self, generator: nn.Module, size: int, device: torch.device, precision: str, compile: bool) -> None:
        self.generator, self.size, self.device, self.precision = generator.to(device), size, device, precision
        self.compiled = compile
        self.call = compile_for_inference(generator) if compile else generator
        self.batch_size = cpu_batch_size(size) if device.type == "cpu" else GPU_BATCH

    def fill(self, jobs: Iterable[tuple[NDArray, Hole]]) -> None:
        """Fills each (H, W, 1 or 3) array in place. Crops of different arrays share batches."""
        patches = self._patches(jobs)
        while batch := list(islice(patches, self.batch_size)):
            for patch, output in zip(batch, self._generate(batch)):
                _paste(patch, output)

    def _patches(self, jobs: Iterable[tuple[NDArray, Hole]]) -> Iterator[Patch]:
        for planes, hole in jobs:
            for crop in plan_crops(hole, self.size):
                yield _patch(planes, hole, crop, self.size)

    def _generate(self, batch: list[Patch]) -> NDArray:
        if self.compiled:  # One shape, so one compilation.
            batch = batch + batch[-1:] * (self.batch_size - len(batch))
        masked, mask = (
            torch.from_numpy(np.stack(arrays)).to(self.device).permute(0, 3, 1, 2).float()
            for arrays in zip(*((patch.masked, patch.hole) for patch in batch))
        )
        with torch.no_grad(), autocast(self.device, self.precision):
            output = self.call(masked, mask)[-1].float()
        if not output.isfinite().all():
            raise InpaintlabError("The generator's output is not finite. Are the known pixels, and its weights?")
        return output.permute(0, 2, 3, 1).cpu().numpy()


def compile_for_inference(generator: nn.Module) -> Callable[..., tuple[torch.Tensor, ...]]:
    """Freezing folds the weights' scaling, casts and packing into constants."""
    from torch._inductor import config

    compiled = torch.compile(generator, dynamic=False)

    def call(masked: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with config.patch(freezing=True):  # Dynamo reads it too, so it cannot be one of inductor's `options`.
            return compiled(masked, mask)

    return call
