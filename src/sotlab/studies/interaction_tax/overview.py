"""Levels, baselines and budgets, and the episodes themselves."""

import pandas as pd

from sotlab.engines.thinking import forced_warnings
from sotlab.plan.analysis import Analysis
from sotlab.plan.plan import Plan
from sotlab.report.views import Curve, Grid, Mark, Series
from sotlab.stats.contrasts import count_forced
from sotlab.studies.interaction_tax.config import TeamsConfig
from sotlab.studies.interaction_tax.episodes import episode_viewer
from sotlab.studies.interaction_tax.scores import Scores
from sotlab.tasks.optimisation.task import quality

_BASELINES = {
    "random": "random",
    "best_of_random": "best of 8 random",
    "trivial": "trivial",
    "best_known": "best known",
}


def levels(config: TeamsConfig, plan: Plan, scores: Scores) -> Analysis:
    episodes, instances = scores.episodes, plan.read("instances")
    tasks = list(episodes["task"].unique())
    by_task = _mean_quality(episodes)
    rows = [
        [team, arm, _shown(scores.level(("q", team, arm)))]
        + [_shown(by_task[team, arm, task]) for task in tasks]
        + [f"{own['feasible'].mean():.0%}"]
        + [
            f"{own[key].mean():,.{digits}f}"
            for key, digits in [("calls", 1), ("tokens", 0), ("evaluations", 1)]
        ]
        for (team, arm), own in episodes.groupby(["team", "arm"], sort=False)
    ]
    columns = ["team", "arm", "quality", *tasks, "feasible", "calls", "tokens", "evaluations"]
    views: list[Curve | Grid] = [Grid(title="Means per episode", columns=columns, rows=rows)]
    sampling = plan.read("sampling")
    views += [
        _against_budget(team, own, scores) for team, own in sampling.groupby("team", sort=False)
    ]
    warnings = _troubles(episodes)
    if config.tasks:
        measured = instances[instances["task"].isin(config.tasks)]
        views.append(_baselines(measured, episodes))
        if floored := floored_tasks(config, plan):
            warnings.append(
                f"On {', '.join(floored)}, no team beat the best of 8 valid random solutions. "
                "Quality is at the floor there, and says little about a protocol."
            )
    if any(task.instances == "paper" for task in config.tasks.values()):
        warnings.append(
            "The paper has one instance of a task, so there the intervals cover runs only."
        )
    lineups = [config.lineups[team] for team in episodes["team"].unique()]
    counts = episodes.groupby("task")["instance"].nunique()
    for size in {len(own) for own in lineups if len(set(own)) > 1}:
        if (counts % size).any():
            warnings.append(
                f"A task's count is not a multiple of the {size} speakers, so they do "
                "not take each role equally often."
            )
    anchors = "a random solution (0) to the best known (1)"
    if config.anchors == "paper":
        anchors += ", or between the paper's anchors on its instances"
    return Analysis(
        "Quality and budget",
        f"Quality is the hidden score of the team's answer, from {anchors}, and clipped. "
        "An episode with no valid answer scores 0, and one in which a call failed is left out. "
        "Tasks weigh alike.",
        views=views,
        warnings=warnings,
    )


def floored_tasks(config: TeamsConfig, plan: Plan, team: str | None = None) -> list[str]:
    """Those on which no arm beats chance, in any team or in one."""
    instances = plan.read("instances")
    measured = instances[instances["task"].isin(config.tasks)]
    chance = _quality(measured, "best_of_random").groupby(measured["task"]).mean()
    by_arm = _mean_quality(plan.read("episodes"))
    best = (by_arm[team] if team else by_arm).groupby("task").max()
    return [task for task in config.tasks if best[task] <= chance[task]]


def _shown(level: float) -> str:
    return "all failed" if pd.isna(level) else f"{level:.2f}"


def _mean_quality(episodes: pd.DataFrame) -> pd.Series:
    """By team, arm and task. An episode in which a call failed has no quality."""
    known = episodes.assign(q=episodes["q"].mask(episodes["failed"] > 0))
    return known.groupby(["team", "arm", "task"])["q"].mean()


def _against_budget(team: str, sampling: pd.DataFrame, scores: Scores) -> Curve:
    """Only as far as every instance was sampled, so that all points are over the same ones."""
    common = sampling[sampling["samples"] <= sampling.groupby("instance")["samples"].max().min()]
    by_task = common.dropna(subset="q").groupby(["samples", "task"])[["tokens", "q"]].mean()
    line = by_task.groupby("samples").mean()
    whole = scores.episodes[(scores.episodes["team"] == team) & (scores.episodes["failed"] == 0)]
    arms = whole["arm"].unique()
    return Curve(
        title=f"{team}: quality against budget",
        x_label="tokens read and written",
        series=[
            Series(name="independent samples", x=line["tokens"].tolist(), y=line["q"].tolist())
        ],
        marks=[
            Mark(label=arm, x=scores.level(("tokens", team, arm)), y=scores.level(("q", team, arm)))
            for arm in arms
        ],
    )


def _quality(instances: pd.DataFrame, column: str) -> pd.Series:
    anchored = zip(instances[column], instances["zero"], instances["one"], strict=True)
    return pd.Series([quality(*own) for own in anchored], instances.index)


def _baselines(instances: pd.DataFrame, episodes: pd.DataFrame) -> Grid:
    rows = []
    for task, own in instances.groupby("task", sort=False):
        cells = [f"{own[key].mean():.4g} ({_quality(own, key).mean():.2f})" for key in _BASELINES]
        answers = episodes.loc[episodes["task"] == task, "hidden"].astype(float)
        reached = f"{answers.mean():.4g}" if answers.count() else "none"
        rows.append([task, *cells, ", ".join(sorted(set(own["source"]))), reached])
    columns = ["task", *_BASELINES.values(), "known by", "the teams' valid answers"]
    return Grid(title="Mean hidden scores, with quality in brackets", columns=columns, rows=rows)


def _troubles(episodes: pd.DataFrame) -> list[str]:
    calls, found = episodes["calls"].sum(), episodes[["failed", "truncated", "trimmed"]].sum()
    fates = {
        "failed": "failed. The journal says why, and a rerun tries them again",
        "truncated": "were cut off by the token limit",
        "trimmed": "overflowed the context, and left out the last of what was to be shown",
    }
    return [
        f"{found[key]:,} of {calls:,} calls {fate}." for key, fate in fates.items() if found[key]
    ] + forced_warnings(count_forced(episodes), calls, "calls")


def examples(plan: Plan) -> Analysis:
    viewer, is_whole = episode_viewer(plan), "proposals" in plan.read("episodes")
    which = "Every proposal" if is_whole else "The proposals on each task's first instance"
    return Analysis(
        "Episodes",
        f"{which}, in order, each with its visible score or the reason that it has none. Quality "
        "is the hidden score of the team's answer.",
        views=[viewer],
        folded=True,
    )
