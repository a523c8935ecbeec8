"""Masks drawn from rectangles and strokes. Lengths are for a side of 256 and scale with the image."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.holes import Hole
from inpaintlab.masks.combining import hole_ratio

SIDE = 256
MAX_REDRAWS = 1000
Range = Sequence[int]


class Canvas:
    """Takes coordinates on a 256×256 square and draws them at the image's size."""

    def __init__(self, height: int, width: int) -> None:
        self.pixels = np.zeros((height, width), np.uint8)
        self.x_scale, self.y_scale = width / SIDE, height / SIDE

    def box(self, left: float, top: float, width: float, height: float) -> None:
        rows = slice(max(0, round(top * self.y_scale)), round((top + height) * self.y_scale))
        columns = slice(max(0, round(left * self.x_scale)), round((left + width) * self.x_scale))
        self.pixels[rows, columns] = 1

    def stroke(self, vertices: Sequence[tuple[float, float]], width: float) -> None:
        points = np.array([(x * self.x_scale, y * self.y_scale) for x, y in vertices], np.int32)
        # OpenCV's lines come out about 1.5 px wider than their thickness.
        thickness = max(1, round(width * math.sqrt(self.x_scale * self.y_scale) - 1.5))
        cv2.polylines(self.pixels, [points], False, 1, thickness)


def _uniform_count(bounds: Range, draw: float) -> int:
    """Turns a draw from [0, 1) into an integer of the inclusive range."""
    return bounds[0] + int(draw * (bounds[1] - bounds[0] + 1))


def _clamp(coordinate: float) -> float:
    return 0.0 if coordinate < 0 else SIDE if coordinate > SIDE else coordinate


@dataclass(frozen=True, kw_only=True)
class _Regime(ABC):
    ratio: Sequence[float]

    @abstractmethod
    def draw(self, canvas: Canvas, rng: np.random.Generator) -> None: ...

    def __call__(self, height: int, width: int, rng: np.random.Generator) -> Hole:
        for _ in range(MAX_REDRAWS):
            canvas = Canvas(height, width)
            self.draw(canvas, rng)
            hole = canvas.pixels.view(bool)
            if self.ratio[0] < hole_ratio(hole) < self.ratio[1]:
                return hole
        raise InpaintlabError(
            f"None of {MAX_REDRAWS:,} masks at {width}×{height} had a hole ratio inside {list(self.ratio)}"
        )


@dataclass(frozen=True, kw_only=True)
class FreeForm(_Regime):
    """MSWTN's and MAT's masks. Each count is uniform over its inclusive range."""

    half_rectangles: Range
    full_rectangles: Range
    strokes: Range

    def draw(self, canvas: Canvas, rng: np.random.Generator) -> None:
        half, full, strokes, flip_x, flip_y = rng.random(5).tolist()
        sides = [SIDE // 2] * _uniform_count(self.half_rectangles, half)
        sides += [SIDE] * _uniform_count(self.full_rectangles, full)
        for side, (across, down, x, y) in zip(sides, rng.random((len(sides), 4)).tolist()):
            width, height = int(across * side), int(down * side)
            canvas.box(x * SIDE - width / 2, y * SIDE - height / 2, width, height)
        for _ in range(_uniform_count(self.strokes, strokes)):
            vertices, brush = self._stroke(rng)
            flipped = [(SIDE - x if flip_x < 0.5 else x, SIDE - y if flip_y < 0.5 else y) for x, y in vertices]
            canvas.stroke(flipped, brush)

    @staticmethod
    def _stroke(rng: np.random.Generator) -> tuple[list[tuple[float, float]], float]:
        # One call for all of a stroke's numbers: NumPy's cost is per call.
        x, y, segments, width, low, high, *turns = rng.random(23).tolist()
        low, high = math.radians(72 - 24 * low), math.radians(72 + 24 * high)
        vertices = [(x * SIDE, y * SIDE)]
        for index, length in enumerate(rng.normal(45.25, 22, _uniform_count((4, 17), segments)).tolist()):
            heading = (low + turns[index] * (high - low)) * (1 if index % 2 else -1)
            length = min(max(length, 0.0), 90.5)
            x, y = vertices[-1]
            vertices.append((_clamp(x + length * math.cos(heading)), _clamp(y + length * math.sin(heading))))
        return vertices, _uniform_count((12, 47), width) + 0.5


@dataclass(frozen=True, kw_only=True)
class LaMa(_Regime):
    """Either strokes or boxes. All ranges are inclusive."""

    strokes: Range
    length: Range
    width: Range
    box_chance: float = 0.0
    boxes: Range = (0, 0)
    side: Range = (0, 0)
    margin: int = 0

    def draw(self, canvas: Canvas, rng: np.random.Generator) -> None:
        kind, count = rng.random(2).tolist()
        if kind < self.box_chance:
            for across, down, x, y in rng.random((_uniform_count(self.boxes, count), 4)).tolist():
                width, height = _uniform_count(self.side, across), _uniform_count(self.side, down)
                room = SIDE - 2 * self.margin
                canvas.box(self.margin + x * (room - width), self.margin + y * (room - height), width, height)
            return
        for index, draws in enumerate(rng.random((_uniform_count(self.strokes, count), 6, 3)).tolist()):
            (x, y, segments), *parts = draws
            start = (x * SIDE, y * SIDE)
            for turn, length, width in parts[: _uniform_count((1, 5), segments)]:
                heading = (0.01 + _uniform_count((0, 3), turn)) * (1 if index % 2 else -1)
                length = _uniform_count(self.length, length)
                end = (_clamp(start[0] + length * math.sin(heading)), _clamp(start[1] + length * math.cos(heading)))
                # LaMa's widths are OpenCV thicknesses.
                canvas.stroke([start, end], _uniform_count(self.width, width) + 1.5)
                start = end


class Border:
    """Bands along one to four sides of the image, for outpainting. Each takes a share `widths` of the image."""

    def __init__(self, widths: Sequence[float] = (0.05, 0.25)) -> None:
        if len(widths) != 2 or not 0 < widths[0] <= widths[1] < 0.5:
            raise InpaintlabError(f"mask.widths is [low,high], above 0 and below 0.5, not {list(widths)}")
        self.widths = widths

    def __call__(self, height: int, width: int, rng: np.random.Generator) -> Hole:
        is_chosen = rng.permutation(4) <= rng.integers(4)
        depths = (
            np.ceil(rng.uniform(self.widths[0], self.widths[1], 4) * [height, height, width, width]).astype(int)
            * is_chosen
        )
        hole = np.ones((height, width), bool)
        hole[depths[0] : height - depths[1], depths[2] : width - depths[3]] = False
        return hole


class Centre:
    """A centred rectangle of half the height and half the width."""

    def __call__(self, height: int, width: int, rng: np.random.Generator) -> Hole:
        canvas = Canvas(height, width)
        canvas.box(SIDE / 4, SIDE / 4, SIDE / 2, SIDE / 2)
        return canvas.pixels.view(bool)
