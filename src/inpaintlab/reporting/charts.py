"""The page's charts, as SVG."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from inpaintlab.errors import InpaintlabError
from inpaintlab.reporting.compute import compute_of
from inpaintlab.reporting.rows import Row
from inpaintlab.reporting.tables import title_of
from inpaintlab.storage.tables import read_table

CURVE_POINTS = 200
AGAINST_COMPUTE = ("lpips_vgg", "lpips", "texture", "fid")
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
    by_compute = _by_compute(rows, [metric, *(name for name in AGAINST_COMPUTE if name in metrics and name != metric)])
    for plot in (*by_compute, *logged, by_ratio, by_cost):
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
    sums = np.zeros((3, 11))  # For each tenth of the ratio: the cases, their ratios and their values.
    for scores in (result.per_image for result in row.results):
        if scores and metric in scores.values:
            is_scored = ~np.isnan(scores.values[metric])
            ratios, values = scores.cases.hole_ratios[is_scored], scores.values[metric][is_scored]
            tenths = (ratios * 10).astype(int).clip(0, 10)
            sums += [np.bincount(tenths, weights, 11) for weights in (None, ratios, values)]
    if sums[0].any():
        count, *totals = sums[:, sums[0] > 0]
        plot.plot(*(total / count for total in totals), "o-", color=shade, markersize=3)


def _by_compute(rows: Sequence[Row], metrics: Sequence[str]) -> Iterator[Axes]:
    """A dot for each seed, and a dashed line for each classical baseline."""
    spent = [(position, result, compute_of(result)) for position, row in enumerate(rows) for result in row.results]
    for unit in dict.fromkeys(compute.unit for *_, compute in spent if compute):
        for metric in metrics:
            plot = _plot("Quality against compute", f"{unit} of training", title_of(metric, rows))
            plot.set_xscale("log")
            for position, result, compute in spent:
                if (quality := result.record["metrics"].get(metric)) is None:
                    continue
                if compute and compute.unit == unit:
                    plot.plot(compute.minutes, quality, "o", color=colour(position))
                elif result.record["evaluated"]["kind"] == "baseline":
                    plot.axhline(quality, color=colour(position), linestyle="--", linewidth=1)
            plot.xaxis.set_major_formatter("{x:g}")
            plot.xaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
            yield plot
