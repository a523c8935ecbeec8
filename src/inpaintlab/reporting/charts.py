"""The page's charts, as SVG."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from inpaintlab.errors import InpaintlabError
from inpaintlab.reporting.rows import Row
from inpaintlab.reporting.tables import title_of
from inpaintlab.storage.tables import read_table

CURVE_POINTS = 200
# The columns of metrics.csv under each title and axis. A second column is dashed.
CURVES = {
    ("Validation", "PSNR ↑"): ["val/psnr"],
    ("Training", "generator loss"): ["loss/generator"],
    ("Discriminator scores", "real; fake is dashed"): ["score/real", "score/fake"],
    ("Gradient norms", "generator; discriminator is dashed"): ["grad_norm/generator", "grad_norm/discriminator"],
    ("Learning rates", "generator; discriminator is dashed"): ["lr", "lr_discriminator"],
}


def colour(position: int) -> str:
    return to_hex(colormaps["tab20"](2 * position % 20 + position // 10 % 2))


def charts(rows: Sequence[Row]) -> Iterator[bytes]:
    """Rows are told apart by `colour`; the page writes the legend, so no name passes through matplotlib."""
    metrics = rows[0].results[0].record["metrics"]
    metric = "psnr" if "psnr" in metrics else next(iter(metrics))
    logged = {_plot(title, "step", axis): columns for (title, axis), columns in CURVES.items()}
    by_ratio = _plot("Quality against hole ratio", "hole ratio", title_of(metric, rows))
    by_cost = _plot("Quality against cost", "GMAC an image", title_of(metric, rows))
    for position, row in enumerate(rows):
        for result in row.results:
            with suppress(InpaintlabError, KeyError, ValueError):  # An evaluation has no log, and one may be damaged.
                steps = read_table(result.folder / "metrics.csv")
                for plot, columns in logged.items():
                    for column, style in zip(columns, ("-", "--")):
                        _curve(plot, steps, column, colour(position), style)
            cost, quality = result.record["evaluated"].get("gmac"), result.record["metrics"].get(metric)
            if cost and quality is not None:
                by_cost.plot(cost, quality, "o", color=colour(position))
        _by_hole_ratio(by_ratio, row, metric, colour(position))
    by_cost.set_xlim(left=0)
    by_cost.locator_params(axis="x", nbins=5)
    for plot in (*logged, by_ratio, by_cost):
        if plot.lines:
            plot.grid(alpha=0.25)
            plot.spines[["top", "right"]].set_visible(False)
            content = io.BytesIO()
            with rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
                plot.figure.savefig(content, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
            yield content.getvalue()


def _plot(title: str, x: str, y: str) -> Axes:
    is_logarithmic = title == "Gradient norms"  # The two networks' differ by orders of magnitude.
    figure = Figure((4.4, 3.1), layout="constrained")
    return figure.add_subplot(title=title, xlabel=x, ylabel=y, yscale="log" if is_logarithmic else "linear")


def _curve(plot: Axes, steps: list[dict[str, str]], column: str, shade: str, style: str) -> None:
    points = np.array([(float(row["step"]), float(row[column])) for row in steps if row.get(column)])
    if len(points):
        means = np.array([part.mean(0) for part in np.array_split(points, min(len(points), CURVE_POINTS))])
        plot.plot(*means.T, color=shade, linestyle=style, linewidth=1.2)


def _by_hole_ratio(plot: Axes, row: Row, metric: str, shade: str) -> None:
    cases = [case for result in row.results for case in result.per_image if case.get(metric)]
    points = np.array([(float(case["hole_ratio"]), float(case[metric])) for case in cases])
    if len(points):
        tenths = (points[:, 0] * 10).astype(int)
        plot.plot(
            *np.array([points[tenths == tenth].mean(0) for tenth in np.unique(tenths)]).T,
            "o-",
            color=shade,
            markersize=3,
        )
