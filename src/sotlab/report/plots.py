"""Views drawn as matplotlib figures. `images` turns them into files."""

import math
import textwrap
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sotlab.report.views import Coefficients, Curve, HeatMap, Histogram, Overlay, Series
from sotlab.stats.finding import Finding

COLOURS = ["#0b6fb8", "#c8581b", "#14866d", "#8a4fa8", "#9a7b00", "#5c6570"]
_SHAPES = "sD^vP*"
_DASHES = ["-", "--", ":", "-."]

Plot = Curve | Coefficients | Histogram | HeatMap | Overlay


def draw(view: Plot, findings: Mapping[str, Finding]) -> Figure:
    match view:
        case Curve():
            return _curve(view)
        case Coefficients():
            return _coefficients(view, findings)
        case Histogram():
            return _histogram(view)
        case HeatMap():
            return _heat_map(view)
        case Overlay():
            return _overlay(view)


def _line(axes: Axes, series: Series, number: int) -> Line2D:
    """Draw a series with its band. Once the colours run out, they come round with other dashes."""
    turn, colour = number // len(COLOURS), COLOURS[number % len(COLOURS)]
    y = np.array(series.y, dtype=float)
    marker = "o" if len(y) < 15 else ""
    (line,) = axes.plot(series.x, y, color=colour, ls=_DASHES[turn % len(_DASHES)], marker=marker)
    if series.low and series.high:
        low, high = np.array([series.low, series.high], dtype=float)
        axes.fill_between(series.x, low, high, color=colour, alpha=0.15, lw=0)
    return line


def _frame(axes: Axes, view: Curve | Overlay) -> None:
    axes.set_xlabel(view.x_label)
    axes.set_ylabel(textwrap.fill(view.y_label, 32))
    if view.y_range:
        margin = (view.y_range[1] - view.y_range[0]) * 0.03
        axes.set_ylim(view.y_range[0] - margin, view.y_range[1] + margin)


def _curve(curve: Curve) -> Figure:
    figure = Figure(figsize=(3.7, 2.6), layout="constrained")
    axes = figure.subplots()
    keys = [_line(axes, series, number) for number, series in enumerate(curve.series)]
    names = [*(series.name for series in curve.series), *(mark.label for mark in curve.marks)]
    for number, mark in enumerate(curve.marks):
        # The first colour is the curve's. Marks take the others, and then a new shape.
        shape = _SHAPES[number // (len(COLOURS) - 1) % len(_SHAPES)]
        keys += axes.plot(mark.x, mark.y, shape, color=COLOURS[1 + number % (len(COLOURS) - 1)])
    _frame(axes, curve)
    if curve.marks:
        figure.set_size_inches(5.6, max(2.6, 0.5 + 0.19 * len(curve.marks)))
        figure.legend(keys, names, loc="outside right upper", fontsize=8)
    elif len(curve.series) > 3:
        figure.set_figheight(3.1)
        figure.legend(keys, names, loc="outside upper center", ncols=3, fontsize=8)
    elif len(curve.series) > 1:
        axes.legend(keys, names)
    return figure


def _overlay(view: Overlay) -> Figure:
    across = min(len(view.panels), 4)
    down = math.ceil(len(view.panels) / across)
    figure = Figure(figsize=(1.0 + 2.7 * across, 0.6 + 2.2 * down), layout="constrained")
    grid = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    keys: dict[str, Line2D] = {}
    for axes, (title, lines) in zip(grid, view.panels.items(), strict=False):
        for run, series in lines.items():
            number = view.runs.index(run)
            keys[run] = _line(axes, series, number)
            # Runs that share their calls have the same line, and one would hide the other.
            keys[run].set(ls=_DASHES[number % len(_DASHES)], ms=max(3, 6.5 - 2.5 * number))
        axes.set_title(textwrap.fill(title, 40), fontsize=9)
        _frame(axes, view)
        if not axes.get_subplotspec().is_first_col():
            axes.set_ylabel("")  # The panels share the axis.
    for axes in grid[len(view.panels) :]:
        axes.remove()
    runs = [run for run in view.runs if run in keys]
    # As many columns as fit: a panel is about 44 characters wide, and a key takes 8.
    columns = max(1, 44 * across // (8 + max(map(len, runs))))
    figure.legend([keys[run] for run in runs], runs, loc="outside upper center", ncols=columns)
    return figure


def _coefficients(view: Coefficients, findings: Mapping[str, Finding]) -> Figure:
    series = list(dict.fromkeys(name for row in view.rows.values() for name in row))
    height = 1.2 + len(view.rows) * (0.16 + 0.13 * len(series))
    figure = Figure(figsize=(5.6, height), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="#b6bcc4", lw=1)
    keys = {
        name: Line2D([], [], color=f"C{index}", marker="o") for index, name in enumerate(series)
    }
    for row, named in enumerate(view.rows.values()):
        for name, finding in ((name, findings[key]) for name, key in named.items()):
            colour = COLOURS[series.index(name) % len(COLOURS)]
            # A row's series share 0.7 of its height, centred on the row.
            y = row + 0.7 * ((series.index(name) + 0.5) / len(series) - 0.5)
            if finding.low is not None and finding.high is not None:
                axes.hlines(y, finding.low, finding.high, color=colour, lw=1.5)
            if finding.estimate is not None:
                axes.plot(finding.estimate, y, "o", color=colour, ms=4.5)
            if finding.published is not None:
                (keys["published"],) = axes.plot(
                    finding.published, y, "D", ms=5, mfc="none", color="#1c2128"
                )
    axes.set_yticks(range(len(view.rows)), list(view.rows))
    axes.set_ylim(len(view.rows) - 0.5, -0.5)
    axes.set_xlabel(view.x_label)
    figure.legend(keys.values(), keys, loc="outside upper center", ncols=3)
    return figure


def _histogram(view: Histogram) -> Figure:
    figure = Figure(figsize=(3.7, 2.6), layout="constrained")
    axes = figure.subplots()
    if view.counts:
        axes.stairs(view.counts, view.edges, fill=True)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel=view.x_label, ylabel="tokens")
    return figure


def _heat_map(view: HeatMap) -> Figure:
    size = (1.6 + 0.8 * len(view.columns), 1.0 + 0.5 * len(view.rows))
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    values = np.array(view.values, dtype=float)
    most = 1.6 * (view.reach or 1)  # The darkest shades would hide the figures.
    colours, least = ("RdBu", -most) if view.reach else ("Blues", 0)
    axes.pcolormesh(values, cmap=colours, vmin=least, vmax=most, edgecolors="white")
    for row, column in np.argwhere(~np.isnan(values)):
        axes.text(column + 0.5, row + 0.5, f"{values[row, column]:.2f}", ha="center", va="center")
    axes.set_xticks(np.arange(len(view.columns)) + 0.5, view.columns, rotation=30, ha="right")
    axes.set_yticks(np.arange(len(view.rows)) + 0.5, view.rows)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return figure
