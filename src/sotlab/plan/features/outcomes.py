"""What steering did to the text, and its views."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sotlab.features.doses import Direction
from sotlab.features.target import Target
from sotlab.plan.comparing import curve
from sotlab.plan.features.pages import figure
from sotlab.report.views import Curve, Grid, Highlight
from sotlab.stats.contrasts import Arms, Outcome
from sotlab.text.damage import is_degenerate
from sotlab.text.words import count_words, per_1000_words

UNSTEERED = "unsteered"
MARKER_OUTCOMES = {
    "marker_rate": Outcome("marker", "Marker rate", rate="marker_density"),
    "fluent_marker_rate": Outcome(
        "fluent_marker", "Marker rate, not degenerate", rate="marker_density"
    ),
    "degenerate_rate": Outcome("degenerate", "Degenerate"),
}


def with_markers(replies: pd.DataFrame, target: Target) -> pd.DataFrame:
    """A reply is degenerate if it is empty, loops, or is marked as `garbled`."""
    counts = np.array([len(target.spans(text)) for text in replies["text"]])
    words = np.array([count_words(text) or np.nan for text in replies["text"]])
    degenerate = np.array(list(map(is_degenerate, replies["text"])), dtype=bool)
    degenerate |= np.asarray(replies.get("garbled", False), dtype=bool)
    return replies.assign(
        marker=counts > 0,
        marker_density=per_1000_words(counts, words),
        degenerate=degenerate,
        fluent_marker=(counts > 0) & ~degenerate,
    )


def target_highlights(target: Target) -> Callable[[Any], list[Highlight]]:
    return lambda row: [
        Highlight(start=a, end=b, label=target.name) for a, b in target.spans(row.text)
    ]


def dose_grid(direction: Direction, raw_doses: Mapping[str, float]) -> Grid:
    columns = ["× median residual norm", "× largest activation", "× decoder row", "Added norm"]
    rows = []
    for name, raw in raw_doses.items():
        units = direction.units(raw)
        values = (
            units[f"dose_{unit}"] for unit in ("residual", "max_activation", "raw", "added_norm")
        )
        rows.append([name, *(figure(value, ".3g") for value in values), direction.calibrated_on])
    return Grid(
        title="The doses in every unit", columns=["Dose", *columns, "Calibrated on"], rows=rows
    )


def dose_response(
    arms: Arms, outcome: Outcome, series: Mapping[str, Mapping[float, str]], x_label: str
) -> Curve:
    """`series` gives, for each line, the arm at each dose."""
    lines = {name: sorted(by_dose.items()) for name, by_dose in series.items()}
    return curve(arms, outcome, x_label, lines).model_copy(update={"y_range": outcome.bounds})
