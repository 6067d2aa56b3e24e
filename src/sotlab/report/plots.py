"""Plots as SVG images that a page can hold inline."""

import base64
import io

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from sotlab.report.views import Curve

_COLOURS = ["#0b6fb8", "#c8581b", "#14866d", "#8a4fa8"]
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
        axes.set_xlabel(curve.x_label)
        if curve.y_range:
            margin = (curve.y_range[1] - curve.y_range[0]) * 0.03
            axes.set_ylim(curve.y_range[0] - margin, curve.y_range[1] + margin)
        if len(curve.series) > 1:
            axes.legend(frameon=False)
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
