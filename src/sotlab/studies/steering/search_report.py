"""The search in the report: heat maps, the choice, and whether it is more than luck."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from sotlab import Analysis, Arms, Curve, FeatureSearch, Finding, Grid, HeatMap, Outcome
from sotlab.features.names import feature_name, figure
from sotlab.stats.corrections import corrected
from sotlab.studies.steering.config import OUTCOMES, SteeringStudyConfig
from sotlab.studies.steering.search import FEATURE, MOST_DAMAGE, UNSTEERED, Choice

_FORECASTS = {"targets": "Targets to expect in 100 tokens", "damage": "Loss added to other tokens"}
_SHOWN_SETTINGS = 10


def choice_section(choice: Choice) -> Analysis:
    """What was tried on the selection problems, and what won."""
    selection, metric = choice.config.selection, choice.row["metric"]
    ranked = choice.ranking(metric)
    limit = f"{selection.most_degenerate:.0%} degenerate replies"
    if not metric:
        best = f"The most sound replies with {choice.search.target.name}, less the degenerate ones,"
    elif ranked["broken"].all():
        best = f"Each has over {limit}. The highest {metric}"
    else:
        best = f"The highest {metric}, with at most {limit},"
    lead, is_real = _lead(choice, ranked)
    text = (
        f"{len(ranked)} settings steered {selection.problems} selection problems. {best} came from "
        f"{feature_name(choice.row)} at {choice.dose}, at {choice.row['gate_name']}. "
        f"{'' if metric else 'Accuracy played no part. '}"
        f"On {'fresh' if choice.rechecked else 'the same'} samples its lead over “{lead.control}” "
        f"was {lead.difference_text} in {metric or 'markers per 1,000 words of sound replies'}."
    )
    if recipe := choice.config.direction:
        text = f"The vector is {recipe.description}. {text}"

    if choice.forecasts:
        forecasts = choice.forecasts.read()
        text = (
            f"{len(forecasts)} settings were tried on fixed text, where the plain model expects "
            f"{forecasts['plain_targets'].iloc[0]:.2f} targets in 100 tokens. Those that add over "
            f"{MOST_DAMAGE} nats of loss to its other tokens come last. {text}"
        )
        maps = [
            heat_map
            for column, title in _FORECASTS.items()
            for heat_map in _heat_maps(forecasts, column, title, selection.unit)
        ]
    else:
        title = metric or "Sound replies with the target, less degenerate ones"
        scores = ranked.sort_index()
        if (excluded := _excluded(ranked)).any():
            title += f", blank where excluded for over {limit}"
            scores["score"] = scores["score"].mask(excluded)
        maps = list(_heat_maps(scores, "score", title, selection.unit))

    warnings = []
    if failure := failed_search(choice):
        warnings.append(failure)
    elif not is_real:
        warnings.append(
            f"The selection split cannot tell the winner from “{lead.control}”"
            f"{'' if choice.rechecked else f', as the best of {len(ranked)}'}, so the choice may "
            "be luck. Raise selection.problems."
        )
    warnings += _overruled(ranked, metric) + _unrated(choice)
    return Analysis("The choice", text, [], [*maps, _ranking_grid(choice, ranked)], warnings)


def failed_search(choice: Choice) -> str:
    """A sentence that says so, if no setting did anything by which it could be chosen."""
    metric = choice.row["metric"]
    ranked = choice.ranking(metric)
    if len(ranked) == 1:
        return ""
    if metric:
        has_failed = ranked["score"].nunique() == 1
        cause = f"Every setting that the search tried had the same {metric}"
    else:
        has_failed = not ranked["fluent_marker"].any()
        target = choice.search.target.name
        cause = f"No setting that the search tried produced {target} in a sound reply"
    chosen = (
        choice.kind if choice.kind == FEATURE and ranked["feature"].nunique() > 1 else "setting"
    )
    return f"{cause}, so this run tests an arbitrary {chosen}." if has_failed else ""


def selection_curves(
    config: SteeringStudyConfig, search: FeatureSearch, candidate: dict[str, Any]
) -> list[Curve]:
    """A feature's markers against its dose, with a line for each gate. None if it was not tried.

    It reads the stored tables, so that `sotlab features show` can draw them too.
    """
    tried, plain = (search.plan.table(name).read() for name in ("selection", "baseline"))
    tried = tried[(tried["sae"] == candidate["sae"]) & (tried["feature"] == candidate["feature"])]
    if tried.empty:
        return []
    if config.reread:
        verdicts = search.plan.table("fluency").read()[["problem", "arm", "garbled"]]
        tried = tried.merge(verdicts, how="left", on=["problem", "arm"])
    lines = {
        str(gate): {0.0: UNSTEERED} | dict(zip(rows["dose"], rows["arm"], strict=True))
        for gate, rows in tried.groupby("gate_name")
    }
    arms = Arms(search.with_markers(pd.concat([tried, plain])), "problem", "problem")
    x_label = f"dose ({config.selection.unit}), selection problems"
    outcomes = (OUTCOMES["marker_rate"], OUTCOMES["degenerate_rate"])
    return [Curve.of(arms, outcome, lines, x_label) for outcome in outcomes]


def _lead(choice: Choice, ranked: pd.DataFrame) -> tuple[Finding, bool]:
    """The winner's lead on the selection split, and whether it is more than luck."""
    metric = choice.row["metric"]
    if choice.rechecked:
        replies = choice.scored(choice.rechecked, metric)
        winner, control, tries = choice.arm, choice.random_arm, 1
    else:
        tables = (choice.sampled, choice.baseline)
        replies = pd.concat(choice.scored(table, metric) for table in tables)
        winner, control, tries = choice.row["arm"], UNSTEERED, len(ranked)
    arms = Arms(replies, "problem", "problem")
    (lead,) = corrected([arms.contrast("", Outcome.of(replies, "aim"), winner, control)])
    # Bonferroni's correction, since the winner is the best of all that were tried.
    return lead, (lead.low or 0) > 0 and lead.p is not None and tries * lead.p < 0.05


def _excluded(ranked: pd.DataFrame) -> pd.Series:
    """For each setting, whether its degenerate replies keep it from winning by the metric."""
    if "broken" not in ranked or ranked["broken"].all():
        return pd.Series(False, ranked.index)
    return ranked["broken"]


def _overruled(ranked: pd.DataFrame, metric: str) -> list[str]:
    winner = ranked.iloc[0]
    higher = ranked[ranked["score"] > winner["score"]]
    if higher.empty:
        return []
    best = higher.loc[higher["score"].idxmax()]
    return [
        f"“{best['arm']}” has a higher {metric} than the chosen setting, "
        f"{best['score']:.3g} against {winner['score']:.3g}, and was passed over because "
        f"{best['degenerate']:.0%} of its replies are degenerate. To let the metric alone decide, "
        "set selection.most_degenerate=1."
    ]


def _unrated(choice: Choice) -> list[str]:
    if choice.config.direction:
        return []
    ratios = choice.plan.table("ratings").read()["conversation_ratio"]
    if unrated := int(ratios.isna().sum()):
        return [f"The judge gave no rating for {unrated:,} of {len(ratios):,} features."]
    return []


def _heat_maps(settings: pd.DataFrame, column: str, title: str, unit: str) -> Iterator[HeatMap]:
    """For each gate, a column's value by candidate and dose."""
    settings = settings.assign(candidate=list(map(feature_name, settings.to_dict("records"))))
    for gate, rows in settings.groupby("gate_name", sort=False):
        cells = rows.pivot_table(column, "candidate", "dose", sort=False, dropna=False)
        yield HeatMap(
            title=f"{title}, steered at {gate}",
            rows=list(cells.index),
            columns=[f"{dose:g} {unit}" for dose in cells],
            values=[[None if pd.isna(cell) else cell for cell in row] for row in cells.to_numpy()],
            x_label="dose",
            y_label="candidate",
            value_label=title,
            reach=float(settings[column].abs().max()) or 1,
        )


def _ranking_grid(choice: Choice, ranked: pd.DataFrame) -> Grid:
    columns = {
        "fluent_marker": ("Marker, not degenerate", ".0%"),
        "degenerate": ("Degenerate", ".0%"),
        "aim": (choice.row["metric"] or "Markers per 1,000 words", ".3g"),
    }
    if not choice.config.concerns_target:
        del columns["fluent_marker"]
    names = ranked["arm"].mask(_excluded(ranked), ranked["arm"] + " (excluded)")
    names = names.mask(ranked["arm"] == choice.row["arm"], names + " (chosen)")
    return Grid(
        title=f"The best of {len(ranked)} on the selection problems",
        columns=["", *(title for title, _ in columns.values())],
        rows=[
            [row["arm"], *(figure(row[key], form) for key, (_, form) in columns.items())]
            for row in ranked.assign(arm=names).head(_SHOWN_SETTINGS).to_dict("records")
        ],
    )
