"""Filling the holes of arrays of any size and depth with a generator that was trained at one size."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.holes import Hole
from inpaintlab.images.sizes import Size, sides
from inpaintlab.images.value_range import ValueRange, stretched, unstretched
from inpaintlab.inference import seams
from inpaintlab.inference.crops import Crop, plan_crops
from inpaintlab.inference.fine_detail import add_fine_detail
from inpaintlab.inference.noise import Repeatable
from inpaintlab.inference.weights import MAX_IMAGE_SIZE
from inpaintlab.layers.compiling import compile_for_inference
from inpaintlab.layers.gpu import explaining_memory
from inpaintlab.layers.precision import autocast, matmul_precision

GPU_BATCH = 8
LARGEST = 2048  # The longest side that a generator may ask for. `max_size` can go higher.
CPU_BATCH_PIXELS = 256 * 256  # Larger batches are slower on a CPU: they fall out of its cache.


def cpu_batch_size(image_size: Size) -> int:
    return max(1, CPU_BATCH_PIXELS // math.prod(sides(image_size)))


@dataclass(frozen=True)
class Canvas:
    """The sizes at which a generator runs: its training size and, if it holds up above that, larger ones."""

    least: tuple[int, int]
    scale: float
    multiple: int

    def shrink_for(self, shape: tuple[int, ...]) -> float:
        most = (max(side, int(side * self.scale) // self.multiple * self.multiple) for side in self.least)
        return max(1.0, *(side / limit for side, limit in zip(shape, most)))

    def around(self, *shape: int) -> list[int]:
        return [max(least, side + -side % self.multiple) for side, least in zip(shape, self.least)]


@dataclass(frozen=True)
class Patch:
    """A crop as the generator takes it: `scaled` pixels at the top left, mirrored out to the canvas."""

    planes: NDArray
    gap: Hole  # The whole hole within the crop, at the photo's scale.
    crop: Crop
    scaled: tuple[int, int]
    masked: NDArray
    hole: NDArray


def _white(planes: NDArray) -> float:
    return float(np.iinfo(planes.dtype).max) if planes.dtype.kind == "u" else 1.0


def _patch(planes: NDArray, hole: Hole, crop: Crop, canvas: Canvas) -> Patch:
    # The hole is emptied before any resizing, so nothing that was in it can reach the generator.
    gap = hole[crop.box]
    known = np.where(gap[..., None], planes.dtype.type(0), planes[crop.box])
    shrink = canvas.shrink_for(gap.shape)
    height, width = (max(1, round(side / shrink)) for side in gap.shape)
    if shrink > 1:
        known = known.astype(np.float32) if known.dtype.kind == "f" else known
        known = cv2.resize(known, (width, height), interpolation=cv2.INTER_AREA).reshape(height, width, -1)
        gap = cv2.resize(gap.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA) > 0
    masked = np.where(gap[..., None], 0, known.astype(np.float32) / np.float32(_white(planes)))
    rows, columns = canvas.around(height, width)
    padding = ((0, rows - height), (0, columns - width), (0, 0))
    masked = np.pad(np.broadcast_to(masked, (height, width, 3)), padding, mode="symmetric")
    return Patch(
        planes, hole[crop.box], crop, (height, width), masked, np.pad(gap[..., None], padding, mode="symmetric")
    )


def _clipped(output: NDArray) -> NDArray:
    """Clip a generator's output as its exported graph does, before enlarging could spread an overshoot."""
    return output.clip(0, 1)


def _paste(patch: Patch, output: NDArray, adds_detail: bool) -> None:
    planes, fills = patch.planes, patch.crop.fills
    output = np.where(patch.hole, _clipped(output), patch.masked)[: patch.scaled[0], : patch.scaled[1]]
    if planes.shape[2] == 1:
        output = output.mean(2, keepdims=True)
    shrink = max(fills.shape) / max(patch.scaled)
    small, small_hole = output, patch.hole[: patch.scaled[0], : patch.scaled[1], 0]
    if has_seam := shrink >= seams.LEAST_SHRINK:
        # Enlarged together with its surroundings, the fill would step up to them within one coarse pixel.
        output = seams.extended(output, small_hole)
    if patch.scaled != fills.shape:
        output = cv2.resize(output, fills.shape[::-1], interpolation=cv2.INTER_CUBIC).reshape(*fills.shape, -1)
    if has_seam:
        seams.blend(output.clip(0, 1, out=output), planes[patch.crop.box], _white(planes), patch.gap, shrink)
    if has_seam and adds_detail:
        add_fine_detail(output, planes[patch.crop.box], _white(planes), patch.gap, small, small_hole)
    values = output[fills].clip(0, 1) * _white(planes)
    planes[patch.crop.box][fills] = np.rint(values) if planes.dtype.kind == "u" else values


class Filler:
    """`max_size` is the longest side at which the generator is run. By default its `largest_scale` decides."""

    def __init__(
        self,
        generator: nn.Module,
        size: Size,
        device: torch.device,
        precision: str = "fp32",
        compile: bool = False,
        seed: int = 0,
        max_size: int | None = None,
    ) -> None:
        self.generator, self.size, self.device, self.precision = generator.to(device), size, device, precision
        longest = max(sides(size))
        if max_size is not None and not longest <= max_size <= MAX_IMAGE_SIZE:
            raise InpaintlabError(f"max_size must lie between the training size, {longest}, and {MAX_IMAGE_SIZE}")
        scale = max_size / longest if max_size else min(getattr(generator, "largest_scale", 1), LARGEST / longest)
        self.canvas = Canvas(sides(size), scale, getattr(generator, "size_multiple", 1))
        self.eager = Repeatable(generator, seed)
        self.compiled = Repeatable(compile_for_inference(generator), seed) if compile else None
        # A CPU's kernels are chosen by the batch's size and round differently, so a fill would depend on its company.
        self.batch_size = 1 if device.type == "cpu" else GPU_BATCH
        self.shrunk: Counter[float] = Counter()  # The crops that it has filled at a smaller scale, by the factor.

    def fill(self, jobs: Iterable[tuple[NDArray, Hole]]) -> None:
        """Fills each (H, W, 1 or 3) array in place. On a GPU, crops of the training size share batches."""
        for shape, patches in groupby(self._patches(jobs), lambda patch: patch.masked.shape[:2]):
            while batch := list(islice(patches, self.batch_size if shape == self.canvas.least else 1)):
                for patch, output in zip(batch, self._generate(batch)):
                    _paste(patch, output, getattr(self.generator, "takes_fine_detail", True))

    def fill_within(self, jobs: Iterable[tuple[NDArray, Hole]], bits: int, value_range: ValueRange) -> None:
        """Fill deep arrays, whose `value_range` the generator sees as black to white. Without one, this is `fill`."""
        if not value_range:
            return self.fill(jobs)
        for planes, hole in jobs:
            if planes.dtype != np.uint16:
                raise ValueError("value_range is for integers of more than 8 bits")
            shares = np.zeros(planes.shape, np.float32)
            shares[~hole] = stretched(planes[~hole], bits, value_range)
            self.fill([(shares, hole)])
            planes[hole] = unstretched(shares[hole], bits, value_range)

    def shrinking_note(self) -> str | None:
        """Say which of the holes so far were too large to be filled at their photo's own scale, if any were."""
        if not self.shrunk:
            return None
        count, side = self.shrunk.total(), int(max(self.canvas.least) * self.canvas.scale)
        regions = "1 region was" if count == 1 else f"{count:,} regions were"
        return f"{regions} shrunk up to {max(self.shrunk):g} times to be filled, since the model runs at {side} px."

    def _patches(self, jobs: Iterable[tuple[NDArray, Hole]]) -> Iterator[Patch]:
        for planes, hole in jobs:
            for crop in plan_crops(hole, self.size):
                if (shrink := round(self.canvas.shrink_for(crop.fills.shape), 1)) > 1:
                    self.shrunk[shrink] += 1
                yield _patch(planes, hole, crop, self.canvas)

    def _generate(self, batch: list[Patch]) -> NDArray:
        call = self.eager
        if self.compiled and batch[0].masked.shape[:2] == self.canvas.least:  # One shape, so one compilation.
            call, batch = self.compiled, batch + batch[-1:] * (self.batch_size - len(batch))
        masked, mask = (
            torch.from_numpy(np.stack(arrays)).to(self.device).permute(0, 3, 1, 2).float()
            for arrays in zip(*((patch.masked, patch.hole) for patch in batch))
        )
        memory = explaining_memory("Try a smaller --max-size, --precision bf16 or --device cpu.")
        with memory, torch.no_grad(), matmul_precision("ieee"), autocast(self.device, self.precision):
            output = call(masked, mask)[-1].float()
        if not output.isfinite().all():
            raise InpaintlabError("The generator's output is not finite. Are the known pixels, and its weights?")
        return output.permute(0, 2, 3, 1).cpu().numpy()
