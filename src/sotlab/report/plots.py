"""Plots as SVG images that a page can hold inline."""

import base64
import io
from collections.abc import Mapping

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sotlab.report.views import Coefficients, Curve, Histogram
from sotlab.stats.finding import Finding

_COLOURS = ["#0b6fb8", "#c8581b", "#14866d", "#8a4fa8", "#9a7b00", "#5c6570"]
_SHAPES = "sD^vP*"
_STYLE = {
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "svg.hashsalt": "sotlab",
    "text.parse_math": False,
}


def curve_image(curve: Curve) -> str:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type, unused-ignore]
        figure = Figure(figsize=(3.7, 2.6), layout="constrained")
        axes = figure.subplots()
        for series in curve.series:
            y = np.array(series.y, dtype=float)
            (line,) = axes.plot(series.x, y, label=series.name, marker="o" if len(y) < 15 else "")
            if series.low and series.high:
                low, high = np.array([series.low, series.high], dtype=float)
                axes.fill_between(series.x, low, high, color=line.get_color(), alpha=0.15, lw=0)
        for number, mark in enumerate(curve.marks):
            shape = _SHAPES[number // (len(_COLOURS) - 1) % len(_SHAPES)]
            colour = _COLOURS[1 + number % (len(_COLOURS) - 1)]
            axes.plot(mark.x, mark.y, shape, color=colour, label=mark.label)
        axes.set_xlabel(curve.x_label)
        if curve.y_range:
            margin = (curve.y_range[1] - curve.y_range[0]) * 0.03
            axes.set_ylim(curve.y_range[0] - margin, curve.y_range[1] + margin)
        if curve.marks:
            figure.set_size_inches(5.6, max(2.6, 0.5 + 0.19 * len(curve.marks)))
            figure.legend(loc="outside right upper", frameon=False, fontsize=8)
        elif len(curve.series) > 3:
            figure.set_figheight(3.1)
            figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=8)
        elif len(curve.series) > 1:
            axes.legend(frameon=False)
        return _inline(figure)


def coefficient_image(view: Coefficients, findings: Mapping[str, Finding]) -> str:
    series = list(dict.fromkeys(name for row in view.rows.values() for name in row))
    height = 1.2 + len(view.rows) * (0.16 + 0.13 * len(series))
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type, unused-ignore]
        figure = Figure(figsize=(5.6, height), layout="constrained")
        axes = figure.subplots()
        axes.axvline(0, color="#b6bcc4", lw=1)
        keys = {name: Line2D([], [], color=f"C{i}", marker="o") for i, name in enumerate(series)}
        for row, named in enumerate(view.rows.values()):
            for name, finding in ((name, findings[key]) for name, key in named.items()):
                colour = keys[name].get_color()
                y = row + 0.7 * ((series.index(name) + 0.5) / len(series) - 0.5)
                if finding.low is not None and finding.high is not None:
                    axes.hlines(y, finding.low, finding.high, color=colour, lw=1.5)
                if finding.estimate is not None:
                    axes.plot(finding.estimate, y, "o", color=colour, ms=4.5)
                if finding.published is not None:
                    mark = {"marker": "D", "ms": 5, "mfc": "none", "color": "#1c2128", "ls": ""}
                    (keys["published"],) = axes.plot(finding.published, y, **mark)  # type: ignore[arg-type]
        axes.set_yticks(range(len(view.rows)), list(view.rows))
        axes.set_ylim(len(view.rows) - 0.5, -0.5)
        axes.set_xlabel(view.x_label)
        figure.legend(keys.values(), keys, loc="outside upper center", ncols=3, frameon=False)
        return _inline(figure)


def histogram_image(view: Histogram) -> str:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type, unused-ignore]
        figure = Figure(figsize=(3.7, 2.6), layout="constrained")
        axes = figure.subplots()
        if view.counts:
            axes.stairs(view.counts, view.edges, fill=True)
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel=view.x_label, ylabel="tokens")
        return _inline(figure)


def _inline(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
