"""A plot as the bytes of an SVG or PDF file, in which text is only ever text."""

import base64
import io
import logging
import re
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import matplotlib
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from sotlab.report.plots import COLOURS, Plot, draw
from sotlab.stats.finding import Finding

log = logging.getLogger(__name__)

_STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "sotlab",
    "text.parse_math": False,
    "text.usetex": False,
}
_UNDATED = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None, "Creator": None}}
_NOT_XML = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ufffe\uffff]")
_CHARACTERS_PER_INCH = 14


def inline_image(view: Plot, findings: Mapping[str, Finding]) -> str:
    """A plot as a data URL for an <img>, to stand under the page's own caption."""
    return "data:image/svg+xml;base64," + base64.b64encode(image(view, findings, "svg")).decode()


def image(
    view: Plot,
    findings: Mapping[str, Finding],
    form: Literal["svg", "pdf"],
    heading: Sequence[str] = (),
) -> bytes:
    """A plot as a file's bytes, with no date in them. A `heading` is written above it."""
    file = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        figure = draw(view.model_validate(_drawable(view.model_dump())), _drawable(dict(findings)))
        if heading:
            _head(figure, heading)
        elif form == "svg":
            _lay_out_as_svg(figure)
        bounds = "tight" if heading else None
        figure.savefig(file, format=form, metadata=_UNDATED[form], bbox_inches=bounds)
    # An SVG's viewer finds its own glyphs.
    if form == "pdf" and any("missing from font" in str(warning.message) for warning in caught):
        log.warning("%r has characters that the PDF's font lacks. Its SVG has them.", view.title)
    return file.getvalue()


def _lay_out_as_svg(figure: Figure) -> None:
    """Lay the figure out once. Left to `savefig`, that would cost a second drawing of it all."""
    FigureCanvasSVG(figure)
    figure.set_dpi(FigureCanvasSVG.fixed_dpi)
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)


def _head(figure: Figure, heading: Sequence[str]) -> None:
    width = int(figure.get_figwidth() * _CHARACTERS_PER_INCH)
    lines = [line for paragraph in heading for line in textwrap.wrap(_drawable(paragraph), width)]
    # The page grows to hold the heading, and a legend would follow its edge unless pinned.
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine("none")
    for legend in figure.legends:
        legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
    figure.text(0.01, 1.01, "\n".join(lines), va="bottom")


def _drawable(value: Any) -> Any:
    """A value without control characters in its text, which would make an SVG file invalid."""
    if isinstance(value, str):
        return _NOT_XML.sub(" ", value)
    if isinstance(value, dict):
        return {_drawable(key): _drawable(child) for key, child in value.items()}
    return [_drawable(child) for child in value] if isinstance(value, list) else value
