"""The report on the teams that played, and its section on quality and budgets."""

from collections.abc import Iterator

import pandas as pd

from sotlab import (
    Analysis,
    Curve,
    Grid,
    Mark,
    Plan,
    Series,
)
from sotlab.engines.thinking import forced_warnings
from sotlab.stats.contrasts import count_forced
from sotlab.studies.interaction_tax.config import TeamsConfig
from sotlab.studies.interaction_tax.dynamics import Dynamics
from sotlab.studies.interaction_tax.episodes import episodes_section
from sotlab.studies.interaction_tax.gains import Gains
from sotlab.studies.interaction_tax.scores import Scores
from sotlab.tasks.optimisation.task import quality

_BASELINES = {
    "random": "random",
    "best_of_random": "best of 8 random",
    "trivial": "trivial",
    "best_known": "best known",
}


def sections(config: TeamsConfig, plan: Plan) -> list[Analysis]:
    """The study's whole report."""
    scores = Scores(plan.table("episodes").read())
    return [
        levels(config, plan, scores),
        *Dynamics(config, scores, plan.table("rounds").read(), plan.table("revisions").read()),
        *Gains(config, scores),
        episodes_section(plan),
    ]


def levels(config: TeamsConfig, plan: Plan, scores: Scores) -> Analysis:
    """The section on each arm's quality and budget, beside the baselines."""
    episodes, instances = scores.episodes, plan.table("instances").read()
    tasks, rows = list(episodes["task"].unique()), []
    for (team, arm), played in episodes.groupby(["team", "arm"], sort=False):
        by_task = scores.task_means(("q", team, arm))
        qualities = [by_task.mean(), *(by_task[task] for task in tasks)]
        rows.append(
            [
                f"{team}, {arm}",
                *("all failed" if pd.isna(level) else f"{level:.2f}" for level in qualities),
                f"{played['feasible'].mean():.0%}",
                f"{played['calls'].mean():,.1f}",
                f"{played['tokens'].mean():,.0f}",
                f"{played['evaluations'].mean():,.1f}",
            ]
        )
    columns = ["team and arm", "quality", *tasks, "feasible", "calls", "tokens", "evaluations"]
    views: list[Curve | Grid] = [Grid(title="Means per episode", columns=columns, rows=rows)]
    for team, sampling in plan.table("sampling").read().groupby("team", sort=False):
        views.append(_against_budget(team, sampling, scores))
    if config.tasks:
        views.append(_baselines(instances[instances["task"].isin(config.tasks)], episodes))
    anchors = "a random solution (0) to the best known (1)"
    if config.problems:
        graded = "wrong (0) to right (1)"
        anchors = f"{anchors}, or on a benchmark from {graded}" if config.tasks else graded
    if config.anchors == "paper":
        anchors += ", or between the paper's anchors on its instances"
    return Analysis(
        "Quality and budget",
        f"Quality is the hidden score of the team's answer, from {anchors}, and clipped. "
        "An episode with no valid answer scores 0, and one in which a call failed is left out. "
        "Tasks weigh alike.",
        views=views,
        warnings=[*_call_warnings(episodes), *_design_warnings(config, plan, episodes)],
    )


def floored_tasks(config: TeamsConfig, plan: Plan, team: str | None = None) -> list[str]:
    """The tasks on which no arm beats chance, in any team or in the one that is named."""
    instances, scores = plan.table("instances").read(), Scores(plan.table("episodes").read())
    measured = instances[instances["task"].isin(config.tasks)]
    chance = _quality(measured, "best_of_random").groupby(measured["task"]).mean()
    teams = [team] if team else config.lineups
    by_arm = [scores.task_means(("q", name, arm)) for name in teams for arm in config.arms_of(name)]
    best = pd.concat(by_arm, axis=1).max(axis=1)
    return [task for task in config.tasks if best[task] <= chance[task]]


def _against_budget(team: str, sampling: pd.DataFrame, scores: Scores) -> Curve:
    """The quality of independent samples by their tokens, with a mark for each arm."""
    # Only as far as every instance was sampled, so that all points are over the same ones.
    common = sampling[sampling["samples"] <= sampling.groupby("instance")["samples"].max().min()]
    by_task = common.dropna(subset="q").groupby(["samples", "task"])[["tokens", "q"]].mean()
    line = by_task.groupby("samples").mean()
    arms = scores.episodes.loc[scores.episodes["team"] == team, "arm"].unique()
    qualities = {arm: scores.level(("q", team, arm)) for arm in arms}
    return Curve(
        title=f"{team}: quality against budget",
        x_label="tokens read and written",
        y_label="quality",
        series=[
            Series(name="independent samples", x=line["tokens"].tolist(), y=line["q"].tolist())
        ],
        marks=[
            Mark(label=arm, x=scores.level(("tokens", team, arm)), y=level)
            for arm, level in qualities.items()
            if pd.notna(level)
        ],
    )


def _quality(instances: pd.DataFrame, column: str) -> pd.Series:
    """A column of hidden scores, each scaled between its instance's anchors."""
    scaled = map(quality, instances[column], instances["zero"], instances["one"])
    return pd.Series(list(scaled), instances.index)


def _baselines(instances: pd.DataFrame, episodes: pd.DataFrame) -> Grid:
    rows = []
    for task, of_task in instances.groupby("task", sort=False):
        cells = [
            f"{of_task[key].mean():.4g} ({_quality(of_task, key).mean():.2f})" for key in _BASELINES
        ]
        answers = episodes.loc[episodes["task"] == task, "hidden"].astype(float)
        reached = f"{answers.mean():.4g}" if answers.count() else "none"
        rows.append([task, *cells, ", ".join(sorted(set(of_task["source"]))), reached])
    columns = ["task", *_BASELINES.values(), "known by", "the teams' valid answers"]
    return Grid(title="Mean hidden scores, with quality in brackets", columns=columns, rows=rows)


def _call_warnings(episodes: pd.DataFrame) -> list[str]:
    fates = {
        "failed": "failed. The journal says why, and a rerun tries them again",
        "truncated": "were cut off by the token limit",
        "trimmed": "overflowed the context, and left out the last of what was to be shown",
    }
    calls, counts = episodes["calls"].sum(), episodes[list(fates)].sum()
    warnings = [
        f"{counts[key]:,} of {calls:,} calls {fate}." for key, fate in fates.items() if counts[key]
    ]
    return warnings + forced_warnings(count_forced(episodes), calls, "calls")


def _design_warnings(config: TeamsConfig, plan: Plan, episodes: pd.DataFrame) -> Iterator[str]:
    if config.tasks and (floored := floored_tasks(config, plan)):
        yield (
            f"On {', '.join(floored)}, no team beat the best of 8 valid random solutions. "
            "Quality is at the floor there, and says little about a protocol."
        )
    if any(task.instances == "paper" for task in config.tasks.values()):
        yield "The paper has one instance of a task, so there the intervals cover runs only."
    lineups = [config.lineups[team] for team in episodes["team"].unique()]
    counts = episodes.groupby("task")["instance"].nunique()
    for size in {len(members) for members in lineups if len(set(members)) > 1}:
        if (counts % size).any():
            yield (
                f"A task's count is not a multiple of the {size} speakers, so they do "
                "not take each role equally often."
            )
