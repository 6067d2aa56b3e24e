"""All that is chosen from replies is chosen here, on problems that the test never sees."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sotlab.errors import UserError
from sotlab.plan.features.config import CONVERSATIONAL, MEANS, OTHER
from sotlab.plan.features.gates import at_pauses, is_ungated, open_in_reply
from sotlab.plan.features.outcomes import UNSTEERED, with_markers
from sotlab.plan.features.stages import conversation_ratios
from sotlab.plan.metrics import Metric, outcome_of, with_metrics
from sotlab.runs.concurrency import together
from sotlab.runs.stages import Rows
from sotlab.stats.contrasts import Arms
from sotlab.stats.corrections import corrected
from sotlab.stats.finding import Finding
from sotlab.studies.steering.arms import RANDOM, Design, arm_name
from sotlab.studies.steering.setting import Setting
from sotlab.studies.steering.trials import Trial, Trials
from sotlab.tasks.benchmarks.problem import Problem

Metrics = Mapping[str, Metric]
_MOST_DENSITY_RATIO = 10


def marked(setting: Setting, table: str) -> pd.DataFrame:
    """A table of replies with their markers."""
    replies = setting.plan.read(table)
    if table == "selection" and setting.config.reread:
        replies = replies.merge(setting.plan.read("fluency"), on=["problem", "arm"])
    return with_markers(replies, setting.lab.target)


def _scored(setting: Setting, metrics: Metrics, table: str) -> pd.DataFrame:
    """The same, with the `aim` by which settings are compared."""
    replies, metric = marked(setting, table), setting.config.selection.metric
    if metric and metric in metrics:
        replies = with_metrics(replies, {metric: metrics[metric]})
    sound_markers = replies["marker_density"].mask(replies["degenerate"], 0)
    aim = replies["correct" if metric == "accuracy" else metric] if metric else sound_markers
    return replies.assign(aim=aim.astype(float))


def ranking(setting: Setting, metrics: Metrics) -> pd.DataFrame:
    """The sampled trials, the best first.

    Without a metric, accuracy plays no part, so that it cannot be chosen for. Where every long
    reply has a marker anyway, their density decides.
    """
    replies = _scored(setting, metrics, "selection")
    replies = replies[~replies["failed"]]
    replies["marker_density"] = replies["marker_density"].mask(replies["degenerate"])
    figures = dict.fromkeys(["fluent_marker", "degenerate", "marker_density", "aim"], "mean")
    keys = [key for key in ("sae", "feature", "hook", "dose", "gate_name") if key in replies]
    found = replies.groupby("arm", sort=False).agg(figures | dict.fromkeys(keys, "first"))
    if metric := setting.config.selection.metric:
        if found["aim"].isna().all():
            raise UserError(f"selection.metric: {metric} has no value on any selection problem.")
        broken = found["degenerate"] > setting.config.selection.most_degenerate
        found = found.assign(score=found["aim"], broken=broken)
        order = {"broken": True, "score": False, "dose": True}
    else:
        found["score"] = (found["fluent_marker"] - found["degenerate"]).round(9)
        order = {"score": False, "marker_density": False, "dose": True}
    return found.reset_index().sort_values(
        list(order), ascending=list(order.values()), kind="stable"
    )


def add_choice(trials: Trials, metrics: Metrics) -> None:
    setting = trials.setting

    def choose() -> Rows:
        """one direction, dose and gate are chosen"""
        trial = trials.all[ranking(setting, metrics)["arm"].iloc[0]]
        chosen = trial.candidate | trial.keys | {"gate": json.dumps(vars(trial.gate))}
        if not is_ungated(trial.gate):
            chosen["chance_added"] = _chance_added(setting, trial)
        controls = [] if setting.config.direction else _controls(setting, trial.candidate)
        return {"feature": [chosen], "directions": controls}

    setting.plan.stage("choose", choose, tables=["feature", "directions"])


def _chance_added(setting: Setting, trial: Trial) -> float:
    """That the direction brings a marker where its gate opens and none would have come."""
    chat, gates = setting.model.reader.chat, [at_pauses(trial.gate)]

    def per_opening(table: str, arm: str) -> float:
        rows = setting.plan.table(table).records()
        rows = [row for row in rows if row["arm"] == arm and not row["failed"]]
        markers = sum(len(setting.lab.target.spans(row["text"])) for row in rows)
        opened = (
            open_in_reply(gates, chat, setting.prompt(row["prompt"]), row["token_ids"].tolist())
            for row in rows
        )
        return markers / max(1, markers, sum(int(own[:-1].sum()) for own in opened))

    plain, steered = per_opening("baseline", UNSTEERED), per_opening("selection", trial.name)
    return (steered - plain) / (1 - plain) if steered > plain else 0.0


def _controls(setting: Setting, chosen: dict[str, Any]) -> list[dict[str, Any]]:
    """Features of like density, and the scan's difference of means."""
    lab, features = setting.lab, setting.plan.read("features")
    features = features[features["sae"] == chosen["sae"]].set_index("feature")
    features["ratio"] = pd.Series(conversation_ratios(lab, chosen["sae"]), dtype=float)
    pools = matched(features, chosen["feature"], setting.config.steering.matched_features)
    with lab.using(chosen["sae"]) as bench:
        controls: list[dict[str, Any]] = [
            {"kind": kind, "feature": index, "density": features.at[index, "density"]}
            | {"vector": bench.sae.W_dec[index].tolist()}
            for kind, pool in pools.items()
            for index in pool
        ]
        means = bench.scan("selection").difference_of_means
    if means.isfinite().all():
        controls.append({"kind": MEANS, "feature": None, "density": None, "vector": means.tolist()})
    return controls


def add_recheck(design: Design) -> None:
    """The winner's own replies are partly luck, so it meets its control on fresh samples."""
    setting = design.setting

    def speaker(kind: str, problem: str) -> Any:
        raw = design.feature.raw(design.chosen["dose"], design.config.selection.unit)
        return replace(setting.plain, steering=design.direction(kind, problem).at(raw, design.gate))

    async def recheck(problem: Problem) -> list[dict[str, Any]]:
        """the winner and a random direction steer the selection problems afresh"""
        return await together(
            setting.ask(
                speaker(kind, problem.id), problem, arm_name(kind, design.main_dose), sample=1
            )
            for kind in (design.kind, RANDOM)
        )

    steered = setting.plan.steered(setting.plain, lambda key: speaker(design.kind, key).steering)
    setting.plan.stage(
        "recheck", recheck, setting.problems("selection"), speakers=[steered], calls=2
    )


def against_control(design: Design, metrics: Metrics, tries: int) -> tuple[Finding, bool]:
    """The winner's lead on the selection split, and whether it is more than luck."""
    setting = design.setting
    if design.config.selection.recheck:
        replies, tries = _scored(setting, metrics, "recheck"), 1
        winner, control = (arm_name(kind, design.main_dose) for kind in (design.kind, RANDOM))
    else:
        replies = pd.concat(_scored(setting, metrics, table) for table in ("selection", "baseline"))
        winner, control = ranking(setting, metrics)["arm"].iloc[0], UNSTEERED
    aim = outcome_of(replies, "aim")
    (lead,) = corrected([Arms(replies, "problem", "problem").contrast("", aim, winner, control)])
    return lead, (lead.low or 0) > 0 and tries * (1 if lead.p is None else lead.p) < 0.05


def matched(features: pd.DataFrame, chosen: int, count: int) -> dict[str, list[int]]:
    """The rated features nearest to the chosen one in log density, and within a factor of ten.

    As in the paper, a conversational one has a ratio above the mean and fires at sentence onset.
    """
    rated = features.dropna(subset="ratio").drop(index=chosen, errors="ignore")
    aim = max(features.at[chosen, "density"], rated["density"].min())
    rated = rated.assign(distance=np.abs(np.log(rated["density"] / aim)))
    mean, rated = rated["ratio"].mean(), rated[rated["distance"] <= np.log(_MOST_DENSITY_RATIO)]
    above = rated["ratio"] > mean
    pools = {CONVERSATIONAL: rated[above & (rated["onset_share"] > 0.5)], OTHER: rated[~above]}
    return {kind: own.nsmallest(count, "distance").index.tolist() for kind, own in pools.items()}
