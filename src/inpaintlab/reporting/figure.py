"""A figure for a paper: a row for each photo, with the input, each model's fill and the original."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from inpaintlab.images.decoding import Pixels

SOFTWARE = "inpaintlab figure"  # The tag by which these files are known for ours.
PANEL, GAP, HEADER = 2.0, 0.03125, 0.25  # inches
INSET, FRAME = 0.45, "#ffd400"  # The inset's share of a panel's shorter side, and its colour.
LARGEST_PANEL = 1024  # pixels


class Zoom(NamedTuple):
    """A square of a photo. Its centre is a share of the width and height, and its side of the shorter of them."""

    x: float
    y: float
    side: float


class FigureRow(NamedTuple):
    pictures: Sequence[Pixels]
    zoom: Zoom | None


def draw_figure(titles: Sequence[str], rows: Sequence[FigureRow], format: str) -> bytes:
    """Return the contents of a PDF or a PNG. A PDF holds each picture's own pixels, and its titles as text."""
    heights = [PANEL * row.pictures[0].shape[0] / row.pictures[0].shape[1] for row in rows]
    width, height = len(titles) * (PANEL + GAP) - GAP, HEADER + sum(heights) + GAP * (len(rows) - 1)
    figure, top = Figure((width, height)), height - HEADER
    for row, tall in zip(rows, heights):
        for column, picture in enumerate(row.pictures):
            axes = figure.add_axes(
                (column * (PANEL + GAP) / width, (top - tall) / height, PANEL / width, tall / height)
            )
            _show(axes, picture, format)
            if row.zoom:
                _add_inset(axes, picture, row.zoom, format)
        top -= tall + GAP
    for column, title in enumerate(titles):
        place = (column * (PANEL + GAP) + PANEL / 2) / width, 1 - HEADER / 2 / height
        size = min(10, 230 / max(1, len(title)))
        figure.text(*place, title, ha="center", va="center", fontsize=size, parse_math=False)
    dpi = min(LARGEST_PANEL, max(256, *(row.pictures[0].shape[1] for row in rows))) / PANEL
    tags = {"Creator": SOFTWARE, "CreationDate": None} if format == "pdf" else {"Software": SOFTWARE}
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # Publishers refuse the default, Type 3.
        figure.savefig(content := io.BytesIO(), format=format, dpi=dpi, metadata=tags)
    return content.getvalue()


def _show(axes: Axes, picture: Pixels, format: str) -> None:
    is_kept = format == "pdf" and picture.shape[1] <= LARGEST_PANEL
    axes.imshow(picture, interpolation="none" if is_kept else "antialiased", aspect="auto")
    axes.set_axis_off()


def _add_inset(axes: Axes, picture: Pixels, zoom: Zoom, format: str) -> None:
    """Frame the square, and show it enlarged in the corner that is farthest from it."""
    height, width = picture.shape[:2]
    side = max(2, round(zoom.side * min(height, width)))
    left, top = (min(max(0, round(at * limit - side / 2)), limit - side) for at, limit in zip(zoom, (width, height)))
    axes.add_patch(Rectangle((left - 0.5, top - 0.5), side, side, fill=False, color=FRAME, linewidth=0.8))
    across, down = (INSET * min(height, width) / limit for limit in (width, height))
    inset = axes.inset_axes((0 if zoom.x > 0.5 else 1 - across, 1 - down if zoom.y > 0.5 else 0, across, down))
    _show(inset, picture[top : top + side, left : left + side], format)
    inset.add_patch(Rectangle((0, 0), 1, 1, transform=inset.transAxes, fill=False, color=FRAME, linewidth=1.6))
