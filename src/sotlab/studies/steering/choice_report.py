"""The search in the report: heat maps, the choice, and whether it is more than luck."""

from collections.abc import Iterator

import pandas as pd

from sotlab.plan.analysis import Analysis
from sotlab.plan.features import pages
from sotlab.plan.features.outcomes import MARKER_OUTCOMES, UNSTEERED, dose_response
from sotlab.report.views import Curve, Grid, HeatMap
from sotlab.stats.contrasts import Arms
from sotlab.studies.steering.arms import FEATURE, Design
from sotlab.studies.steering.selection import (
    Metrics,
    against_control,
    marked,
    ranking,
)
from sotlab.studies.steering.setting import Setting
from sotlab.studies.steering.trials import MOST_DAMAGE

_PAGES = 4


def choice(design: Design, metrics: Metrics) -> Analysis:
    setting, selection = design.setting, design.config.selection
    ranked, target = ranking(setting, metrics), setting.lab.target.name
    aim = selection.metric or "markers per 1,000 words of sound replies"
    limit = f"{selection.most_degenerate:.0%} degenerate replies"
    if not selection.metric:
        best = f"The most sound replies with {target}, less the degenerate ones,"
    elif ranked["broken"].all():
        best = f"Each has over {limit}. The highest {selection.metric}"
    else:
        best = f"The highest {selection.metric}, with at most {limit},"
    lead, is_real = against_control(design, metrics, len(ranked))
    how = "On fresh samples" if selection.recheck else "On the same samples"
    text = (
        f"{len(ranked)} settings steered {selection.problems} selection problems. {best} came from "
        f"{pages.feature_name(design.chosen)} at {design.main_dose}, at {design.gate_name}. "
        f"{'' if selection.metric else 'Accuracy played no part. '}{how} its lead over "
        f"“{lead.control}” was {lead.difference_text} in {aim}."
    )
    if recipe := design.config.direction:
        text = f"The vector is {recipe.description}. {text}"
    if selection.sampled:
        forecasts = setting.plan.read("forecasts")
        text = (
            f"{len(forecasts)} settings were tried on fixed text, where the plain model expects "
            f"{forecasts['plain_targets'].iloc[0]:.2f} targets in 100 tokens. Those that add over "
            f"{MOST_DAMAGE} nats of loss to its other tokens come last. {text}"
        )
        maps = {
            "targets": "Targets to expect in 100 tokens",
            "damage": "Loss added to other tokens",
        }
        views = [own for pair in maps.items() for own in _heat_maps(design, forecasts, *pair)]
    else:
        title = selection.metric or "Sound replies with the target, less degenerate ones"
        scores = ranked.sort_index()
        if (excluded := _excluded(ranked)).any():
            title += f", blank where excluded for over {limit}"
            scores["score"] = scores["score"].mask(excluded)
        views = list(_heat_maps(design, scores, "score", title))
    luck = (
        f"The selection split cannot tell the winner from “{lead.control}”"
        f"{'' if selection.recheck else f', as the best of {len(ranked)}'}, so the choice may be "
        "luck. In the study steering, raise selection.problems."
    )
    warnings = [*([] if is_real else [luck]), *_overruled(design, ranked), *_unrated(setting)]
    return Analysis(
        "The choice", text, views=[*views, _ranking_grid(design, ranked)], warnings=warnings
    )


def _excluded(ranked: pd.DataFrame) -> pd.Series:
    """For each setting, whether its degenerate replies keep it from winning by the metric."""
    if "broken" not in ranked or ranked["broken"].all():
        return pd.Series(False, ranked.index)
    return ranked["broken"]


def _overruled(design: Design, ranked: pd.DataFrame) -> list[str]:
    winner = ranked.iloc[0]
    higher = ranked[ranked["score"] > winner["score"]]
    if higher.empty:
        return []
    best = higher.loc[higher["score"].idxmax()]
    return [
        f"“{best['arm']}” has a higher {design.config.selection.metric} than the chosen setting, "
        f"{best['score']:.3g} against {winner['score']:.3g}, and was passed over because "
        f"{best['degenerate']:.0%} of its replies are degenerate. To let the metric alone decide, "
        "set selection.most_degenerate=1."
    ]


def _heat_maps(design: Design, table: pd.DataFrame, column: str, title: str) -> Iterator[HeatMap]:
    """One for each gate: candidates against doses."""
    names = [pages.feature_name(row) for row in table.to_dict("records")]
    table = table.assign(candidate=names, gate_name=table.get("gate_name", design.gate_name))
    for gate, own in table.groupby("gate_name", sort=False):
        cells = own.pivot_table(column, "candidate", "dose", sort=False, dropna=False)
        yield HeatMap(
            title=f"{title}, steered at {gate}",
            rows=list(cells.index),
            columns=[f"{dose:g} {design.config.selection.unit}" for dose in cells],
            values=[
                [None if pd.isna(value) else value for value in row] for row in cells.to_numpy()
            ],
            reach=float(table[column].abs().max()) or 1,
        )


def _ranking_grid(design: Design, ranked: pd.DataFrame) -> Grid:
    columns = {
        "fluent_marker": ("Marker, not degenerate", ".0%"),
        "degenerate": ("Degenerate", ".0%"),
        "aim": (design.config.selection.metric or "Markers per 1,000 words", ".3g"),
    }
    names = ranked["arm"].mask(_excluded(ranked), ranked["arm"] + " (excluded)")
    return Grid(
        title=f"The best of {len(ranked)} on the selection problems",
        columns=["", *(title for title, _ in columns.values())],
        rows=[
            [row["arm"], *(pages.figure(row[key], form) for key, (_, form) in columns.items())]
            for row in ranked.assign(arm=names).head(10).to_dict("records")
        ],
    )


def _unrated(setting: Setting) -> list[str]:
    if setting.config.direction:
        return []
    ratings = setting.plan.read("ratings")
    unrated = int(ratings["conversation_ratio"].isna().sum())
    return [f"The judge gave no rating for {unrated:,} of {len(ratings):,} features."] * bool(
        unrated
    )


def selection_curves(setting: Setting, row: dict[str, object]) -> list[Curve]:
    """A line for each gate. Empty for a feature that was not sampled."""
    tried, plain = (marked(setting, name) for name in ("selection", "baseline"))
    own = tried[(tried["sae"] == row["sae"]) & (tried["feature"] == row["feature"])]
    series = {
        str(gate): {0.0: UNSTEERED} | dict(zip(rows["dose"], rows["arm"], strict=True))
        for gate, rows in own.assign(gate_name=own.get("gate_name", FEATURE)).groupby("gate_name")
    }
    arms = Arms(pd.concat([own, plain]), "problem", "problem")
    x_label = f"dose ({setting.config.selection.unit}), selection problems"
    keys = ("marker_rate", "degenerate_rate") if len(own) else ()
    return [dose_response(arms, MARKER_OUTCOMES[key], series, x_label) for key in keys]


def other_pages(design: Design) -> Iterator[Analysis]:
    for row in design.plan.read("candidates").head(_PAGES).to_dict("records"):
        if (row["sae"], row["feature"]) != (design.chosen["sae"], design.chosen["feature"]):
            yield pages.feature_page(row, selection_curves(design.setting, row), folded=True)
