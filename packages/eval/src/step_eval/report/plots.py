"""One style for every figure, and the two kinds of plot that compare means."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from step_eval.metrics.statistics import Summary, interval_of

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
EXACT_MATCH = "Exact match (%)"
PERCENT_LIMITS = (-3, 103)
BARS = "Bars are 95% confidence intervals."
_MARKERS = "osD^vP"
_STYLE: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#777777",
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "svg.hashsalt": "step",  # the same numbers give the same bytes
    "text.parse_math": False,  # a `$` in a user's label is text
}

Series = Mapping[str, Sequence[Summary | None]]
"""For each name in the legend, a value or a gap at each label."""


@contextmanager
def figure(width: float = 7.5, height: float = 3.2) -> Iterator[Figure]:
    """A figure of this size in inches. Draw it, and call `svg_of`, inside the block."""
    with matplotlib.rc_context(_STYLE):
        yield Figure(figsize=(width, height), layout="constrained")


def svg_of(drawn: Figure) -> str:
    text = io.StringIO()
    drawn.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def dot_plot(
    labels: Sequence[str],
    series: Series,
    axis: str,
    limits: tuple[float, float] | None = None,
    hollow: Mapping[str, str] | None = None,
) -> str:
    """SVG with a row for each label, and in it each series' mean and confidence interval.

    A series that is a key of `hollow` is drawn like the series it maps to, but unfilled.
    """
    row_height = 0.16 + 0.07 * len(series)
    with figure(height=1.0 + row_height * len(labels)) as drawn:
        axes = drawn.subplots()
        for row in range(0, len(labels), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#f5f5f5", zorder=0)
        for number, (name, values) in enumerate(series.items()):
            look = _look(number)
            if hollow and name in hollow:
                look = _look([*series].index(hollow[name])) | {"markerfacecolor": "white"}
            rows, means, margins = _points(values, 0.8 * ((number + 0.5) / len(series) - 0.5))
            axes.errorbar(means, rows, xerr=margins, linestyle="", **look)
        axes.set_yticks(range(len(labels)), labels)
        axes.set(xlabel=axis, xlim=limits, ylim=(len(labels) - 0.5, -0.5))
        axes.grid(axis="x")
        return _with_legend(drawn, axes, series)


def line_plot(
    labels: Sequence[str],
    series: Series,
    x_axis: str,
    y_axis: str,
    limits: tuple[float, float] | None = None,
) -> str:
    """SVG with each series as a line over ordered labels, with confidence intervals."""
    with figure() as drawn:
        axes = drawn.subplots()
        for number, values in enumerate(series.values()):
            places, means, margins = _points(values, 0.2 * ((number + 0.5) / len(series) - 0.5))
            axes.errorbar(places, means, yerr=margins, **_look(number))
        axes.set_xticks(range(len(labels)), labels)
        axes.set(xlabel=x_axis, ylabel=y_axis, ylim=limits)
        axes.grid(axis="y")
        return _with_legend(drawn, axes, series)


def _points(
    values: Sequence[Summary | None], shift: float
) -> tuple[list[float], list[float], list[list[float]]]:
    """The places and means of the values that are known, and their margins below and above."""
    places, means, below, above = [], [], [], []
    for place, value in enumerate(values):
        if value is not None:
            low, high = interval_of(value)
            places.append(place + shift)
            means.append(value.mean)
            below.append(abs(value.mean - low))
            above.append(abs(high - value.mean))
    return places, means, [below, above]


def _look(number: int) -> dict[str, Any]:
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "markersize": 4.5,
        "linewidth": 1.3,
        "elinewidth": 1,
    }


def _with_legend(drawn: Figure, axes: Axes, series: Series) -> str:
    handles: list[Any] = axes.containers
    columns = max(1, min(len(series), 90 // (max(map(len, series)) + 8)))
    drawn.legend(handles, series, loc="outside upper center", ncols=columns)
    return svg_of(drawn)
