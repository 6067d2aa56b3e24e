"""Views drawn as matplotlib figures. `images` turns them into files."""

import math
import textwrap
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sotlab.report.quantities import PERCENT
from sotlab.report.views import Coefficients, Curve, HeatMap, Histogram, Levels, Overlay, Series
from sotlab.stats.finding import Finding

COLOURS = ["#0b6fb8", "#c8581b", "#14866d", "#8a4fa8", "#9a7b00", "#5c6570"]
_SHAPES = "sD^vP*"
_LEGEND_WIDTH = 62
"""The characters that fit across a curve. A key takes 8."""
_DASHES = ["-", "--", ":", "-."]

Plot = Curve | Coefficients | Histogram | HeatMap | Overlay | Levels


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
        case Levels():
            return _levels(view)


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


def _as_percentage(share: float, _: float) -> str:
    return f"{round(100 * share, 6):zg}%"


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
    places = {x for series in curve.series for x in series.x}
    if len(places) > 1 and all(x % 1 == 0 for x in places):  # Such as rounds or steps.
        axes.locator_params(axis="x", integer=True)
    if curve.is_share:
        axes.yaxis.set_major_formatter(_as_percentage)
    if curve.marks:
        figure.set_size_inches(5.6, max(2.6, 0.5 + 0.19 * len(curve.marks)))
        figure.legend(keys, names, loc="outside right upper", fontsize=8)
    elif len(names) > 3 or (len(names) > 1 and max(map(len, names)) > 20):
        names = [textwrap.fill(name, _LEGEND_WIDTH - 8) for name in names]
        columns = min(3, max(1, _LEGEND_WIDTH // (8 + max(map(len, names)))))
        figure.set_figheight(2.75 + 0.18 * math.ceil(len(names) / columns))
        figure.legend(keys, names, loc="outside upper center", ncols=columns, fontsize=8)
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
    labels = [textwrap.fill(label, 32) if len(label) > 42 else label for label in view.rows]
    lines = max((label.count("\n") + 1 for label in labels), default=1)
    height = 1.2 + len(labels) * max(0.16 + 0.13 * len(series), 0.15 * lines)
    figure = Figure(figsize=(5.0, height), layout="constrained")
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
    axes.set_yticks(range(len(view.rows)), labels)
    axes.set_ylim(len(view.rows) - 0.5, -0.5)
    axes.set(xlabel=textwrap.fill(view.x_label, 42), ylabel=view.y_label)
    if len(keys) > 1:
        columns = max(1, 72 // (8 + max(map(len, keys), default=0)))
        figure.legend(keys.values(), keys, loc="outside upper center", ncols=max(columns, 2))
    return figure


def _levels(view: Levels) -> Figure:
    """Bars with their names above them, which leaves a phone's width to the bars."""
    labels = [textwrap.fill(f"{bar.label}: {bar.text}", 54) for bar in view.bars]
    more_lines = max(label.count("\n") for label in labels)
    height = 0.85 + (0.45 + 0.3 * more_lines) * len(labels)
    figure = Figure(figsize=(3.7, height), layout="constrained")
    axes = figure.subplots()
    for row, bar in enumerate(view.bars):
        axes.barh(row, bar.value, 0.4, color="#b6bcc4" if bar.base is None else COLOURS[0])
        axes.text(0.01, row - 0.25, labels[row], va="bottom", transform=axes.get_yaxis_transform())
        if bar.whisker:
            axes.plot(bar.whisker, [row, row], "-|", color="#1c2128", lw=1.2)
        if bar.base is not None:
            axes.vlines(bar.base, row - 0.2, row + 0.4, color="#5c6570", lw=1, ls=":")
    axes.locator_params(axis="x", nbins=5)
    if view.unit == PERCENT:
        axes.xaxis.set_major_formatter(_as_percentage)
    x_label = textwrap.fill(view.title, 52)
    if any(bar.whisker for bar in view.bars):
        x_label += "\nwhisker: 95% interval of the gap to the control"
    axes.set(xlabel=x_label, ylabel=view.y_label, yticks=[], ylim=(len(view.bars) - 0.5, -0.7))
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
    widest_row, widest_column = (max(map(len, t), default=0) for t in (view.rows, view.columns))
    width = 2.0 + 0.07 * widest_row + 0.6 * len(view.columns)
    size = (width, 1.1 + 0.035 * widest_column + 0.4 * len(view.rows))
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    values = np.array(view.values, dtype=float)
    most = 1.6 * (view.reach or 1)  # The darkest shades would hide the figures.
    colours, least = ("RdBu", -most) if view.reach else ("Blues", 0)
    mesh = axes.pcolormesh(values, cmap=colours, vmin=least, vmax=most, edgecolors="white")
    if view.value_label:
        bar = figure.colorbar(mesh, label=textwrap.fill(view.value_label, 24))
        bar.ax.set_ylim(-view.reach if view.reach else 0, view.reach or 1)
    axes.set(xlabel=view.x_label, ylabel=view.y_label)
    for row, column in np.argwhere(~np.isnan(values)):
        axes.text(column + 0.5, row + 0.5, f"{values[row, column]:.2f}", ha="center", va="center")
    axes.set_xticks(np.arange(len(view.columns)) + 0.5, view.columns, rotation=30, ha="right")
    axes.set_yticks(np.arange(len(view.rows)) + 0.5, view.rows)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return figure
