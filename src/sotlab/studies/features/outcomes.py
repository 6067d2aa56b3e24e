"""What steering did to the text, and its views."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sotlab.features.doses import RecordedDose
from sotlab.features.target import Target
from sotlab.report.views import Curve, Grid, Highlight, Series
from sotlab.stats.contrasts import Arms, Outcome
from sotlab.studies.features.pages import figure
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


def dose_response(
    arms: Arms, outcome: Outcome, series: Mapping[str, Mapping[float, str]], x_label: str
) -> Curve:
    """`series` gives, for each line, the arm at each dose."""
    lines = []
    for name, by_dose in series.items():
        doses = sorted(by_dose)
        levels = [arms.level(outcome, by_dose[dose]) for dose in doses]
        values = {key: [getattr(own, key) for own in levels] for key in ("estimate", "low", "high")}
        lines.append(Series(name=name, x=doses, y=values.pop("estimate"), **values))
    return Curve(title=outcome.label, x_label=x_label, series=lines, y_range=outcome.bounds)


def dose_grid(doses: Mapping[str, RecordedDose]) -> Grid:
    columns = ["× median residual norm", "× largest activation", "× decoder row", "Added norm"]
    rows = []
    for dose, units in doses.items():
        values = (units.residual, units.max_activation, units.raw, units.added_norm)
        rows.append([dose, *(figure(value, ".3g") for value in values), units.calibrated_on])
    return Grid(
        title="The doses in every unit", columns=["Dose", *columns, "Calibrated on"], rows=rows
    )
