"""Quality and budgets, what happens inside episodes, and what each protocol gains."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sotlab import (
    Analysis,
    Coefficients,
    Curve,
    Entry,
    Finding,
    Grid,
    Interval,
    Mark,
    Message,
    Plan,
    Series,
    Transcript,
    Viewer,
    cluster_mean,
    paired_difference,
)
from sotlab.engines.thinking import forced_warnings
from sotlab.stats.best_of import against_best
from sotlab.stats.bootstrap import Bounds, bootstrap_by_group
from sotlab.stats.contrasts import RATE, count_forced, flag_counts
from sotlab.studies.interaction_tax.config import BUDGETS, MIXED, TeamsConfig
from sotlab.tasks.optimisation.catalogue import load_task
from sotlab.tasks.optimisation.task import quality

Row = Mapping[str, Any]
Cell = tuple[str, str, str]
"""A column of the table `episodes`, a team and an arm."""
Combine = Callable[[Any], Any]
"""From each task's means of some cells, [..., cells], to one value for the task."""

_ALL = "all teams"
_BASELINES = {
    "random": "random",
    "best_of_random": "best of 8 random",
    "trivial": "trivial",
    "best_known": "best known",
}
_SOLO = ("single_shot", "best_of_n", "self_refine", "vgs", "vote")
_MEG_CONTROLS = ("self_refine", "best_of_n", "vgs")
_CLOSE_ENOUGH = 0.8
"""The least share of an episode's budget that its matched samples must have had."""
_SERIES = {
    "interaction": "against working alone",
    "equal_tokens": "equal tokens",
    "equal_evaluations": "equal evaluator calls",
    "meg_published": "as published",
    "meg": "one baseline",
    "mig_published": "as published",
    "mig": "one baseline",
    "mixing": "against same-model teams",
}


def sections(config: TeamsConfig, plan: Plan) -> list[Analysis]:
    """The study's whole report."""
    scores = Scores(plan.table("episodes").read())
    return [
        levels(config, plan, scores),
        *_Dynamics(config, scores, plan.table("rounds").read(), plan.table("revisions").read()),
        *_Gains(config, scores),
        episodes_section(plan),
    ]


def _mean(values: Any) -> Any:
    return values.mean(-1)


def _highest(values: Any) -> Any:
    return values.max(-1)


@dataclass(frozen=True)
class Scores:
    """Levels of quality and their differences.

    Tasks weigh alike, and instances are resampled with all of their arms.
    """

    episodes: pd.DataFrame

    def has(self, team: str, arm: str | None) -> bool:
        return (team, arm) in self._by_team_and_arm

    def task_means(self, cell: Cell) -> pd.Series:
        """The cell's mean on each task. It is NaN where all episodes failed."""
        tasks = self._by_team_and_arm[cell[1:]]["task"]
        return self._unless_failed(cell).groupby(tasks).mean()

    def level(self, cell: Cell) -> float:
        return float(self.task_means(cell).mean())

    def contrast(
        self,
        name: str,
        description: str,
        cells: Sequence[Cell],
        control: str,
        control_cells: Sequence[Cell],
        combine: Combine = _mean,
    ) -> Finding:
        """The mean of `cells`, less the `control_cells` as combined within each task."""
        split = len(cells)

        def sides(means: Any) -> tuple[Any, Any]:  # means: [..., tasks, cells]
            return _mean(means[..., :split]).mean(-1), combine(means[..., split:]).mean(-1)

        interval = Interval(None, None, None, 0)
        levels: tuple[float | None, float | None] = (None, None)
        if tasks := self._by_task([*cells, *control_cells]):
            level, control_level = sides(np.array([instances.mean(0) for instances in tasks]))
            interval = bootstrap_by_group(tasks, lambda means: np.subtract(*sides(means)))
            levels = float(level), float(control_level)
        return self.finding(name, description, interval, levels, cells, control, control_cells)

    def against_best(
        self,
        name: str,
        description: str,
        cells: Sequence[Cell],
        control: str,
        control_cells: Sequence[Cell],
    ) -> Finding:
        """The mean of `cells`, less the highest control on each task, allowing for its luck."""
        finding = self.contrast(name, description, cells, control, control_cells, _highest)
        plain = Interval(finding.estimate, finding.low, finding.high, finding.n, finding.p)
        tested = against_best(self._by_task([*cells, *control_cells]), len(cells), plain)
        return finding.model_copy(update=asdict(tested))

    def finding(
        self,
        name: str,
        description: str,
        interval: Interval,
        levels: tuple[float | None, float | None],
        cells: Sequence[Cell],
        control: str,
        control_cells: Sequence[Cell],
    ) -> Finding:
        """An interval as a finding, with the counts of the episodes and calls behind both sides."""
        arms, counts = {}, {}
        if cells:
            arms = {"arm": self._calls(cells), "control": self._calls(control_cells)}
            both = dict.fromkeys(cell[1:] for cell in (*cells, *control_cells))
            episodes = pd.concat(self._by_team_and_arm[key] for key in both)
            sampled = self._calls([cell for cell in control_cells if cell[0] != "q"])
            counts = {
                "episodes": len(episodes),
                "unsolved": int((~episodes["valid"]).sum()),
                "calls failed": int(episodes["failed"].sum()) + sampled["calls failed"],
                **flag_counts(episodes, ("truncated", "trimmed")),
            }
            if ungraded := int(episodes["q"].isna().sum()):
                counts["missing"] = ungraded
        finding = Finding.of(
            name,
            description,
            interval,
            unit="instance",
            control=control,
            levels=levels,
            arms=arms,
            counts=counts,
        )
        if counts.get("calls failed"):
            return finding.doubted("calls failed on some instances")
        return finding.doubted("some answers got no score" if "missing" in counts else "")

    def _by_task(self, cells: Sequence[Cell]) -> list[Any]:
        """For each task [instances, cells], without the instances on which a call failed."""
        table = pd.concat(map(self._unless_failed, cells), axis=1).dropna()
        tasks = self._by_team_and_arm[cells[0][1:]]["task"]
        return [rows.to_numpy(float) for _, rows in table.groupby(tasks)]

    def _unless_failed(self, cell: Cell) -> pd.Series:
        """The cell's value on each instance. A quality is unknown where a call behind it failed."""
        column, team, arm = cell
        rows = self._by_team_and_arm[team, arm]
        if column != "q" and not column.startswith("q_"):
            return rows[column]
        return rows[column].mask(rows["failed" + column.removeprefix("q")] > 0)

    def _calls(self, cells: Sequence[Cell]) -> dict[str, int]:
        """Counts of the episodes' calls, or for a cell such as `q_tokens`, of its samples'."""
        columns = {"calls": "calls", "calls failed": "failed", "truncated": "truncated"}
        counts = dict.fromkeys(columns, 0)
        for column, team, arm in dict.fromkeys(cells):
            rows, budget = self._by_team_and_arm[team, arm], column.removeprefix("q")
            for kind, name in columns.items():
                counts[kind] += int(rows[name + budget].sum())
        return counts

    @cached_property
    def _by_team_and_arm(self) -> dict[Any, pd.DataFrame]:
        return dict(list(self.episodes.set_index("instance").groupby(["team", "arm"])))


def levels(config: TeamsConfig, plan: Plan, scores: Scores) -> Analysis:
    """The section on each arm's quality and budget, beside the baselines."""
    episodes, instances = scores.episodes, plan.table("instances").read()
    tasks, rows = list(episodes["task"].unique()), []
    for (team, arm), played in episodes.groupby(["team", "arm"], sort=False):
        by_task = scores.task_means(("q", team, arm))
        qualities = [by_task.mean(), *(by_task[task] for task in tasks)]
        rows.append(
            [
                team,
                arm,
                *("all failed" if pd.isna(level) else f"{level:.2f}" for level in qualities),
                f"{played['feasible'].mean():.0%}",
                f"{played['calls'].mean():,.1f}",
                f"{played['tokens'].mean():,.0f}",
                f"{played['evaluations'].mean():,.1f}",
            ]
        )
    columns = ["team", "arm", "quality", *tasks, "feasible", "calls", "tokens", "evaluations"]
    views: list[Curve | Grid] = [Grid(title="Means per episode", columns=columns, rows=rows)]
    for team, sampling in plan.table("sampling").read().groupby("team", sort=False):
        views.append(_against_budget(team, sampling, scores))
    if config.tasks:
        views.append(_baselines(instances[instances["task"].isin(config.tasks)], episodes))
    anchors = "a random solution (0) to the best known (1)"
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


@dataclass(frozen=True)
class _Dynamics:
    """The sections on what happens inside episodes: diversity by round, copying and critique."""

    config: TeamsConfig
    scores: Scores
    rounds: pd.DataFrame
    revisions: pd.DataFrame

    def __iter__(self) -> Iterator[Analysis]:
        if self._exchanges:
            yield self._diversity()
        if len(self.revisions) and (self.revisions["peers"] != "").any():
            yield self._copying()
        if len(self.revisions) and self.revisions["critiqued"].any():
            yield self._critique()

    def _diversity(self) -> Analysis:
        findings, curves, rows = [], [], []
        for team in self._teams:
            table, series = _of_team(self.rounds, team), []
            for arm in self._exchanges_in(table):
                by_round = dict(list(table[table["arm"] == arm].groupby("round")))
                levels = [
                    cluster_mean(played["diversity"], played["instance"], RATE)
                    for played in by_round.values()
                ]
                series.append(Series.of(arm, list(by_round), levels))
                rows.append([team, arm, *(level.text for level in levels)])
                if twin := self.config.control_of(arm):
                    for number in list(by_round)[1:]:  # The twins share their first round.
                        name = f"diversity: {team}, {arm}, round {number}"
                        both = table[table["round"] == number]
                        findings.append(
                            self._paired(name, both, "diversity", team, arm, twin, RATE)
                        )
            if series:
                curves.append(Curve(title=team, x_label="round", series=series))
        width = max(map(len, rows))
        columns = ["team", "arm", *(f"round {number}" for number in range(width - 2))]
        rows = [row + [""] * (width - len(row)) for row in rows]
        measured = self.rounds.loc[self.rounds["arm"].isin(self._exchanges), "diversity"]
        warnings = []
        if missing := int(measured.isna().sum()):
            warnings.append(
                f"{missing} of {len(measured)} rounds had under two readable solutions, and are "
                "left out."
            )
        return Analysis(
            "Diversity by round",
            "The mean distance between the members' solutions in a round, from 0 to 1. Solutions "
            "that a symmetry of the task maps to each other are at 0. Arms share round 0.",
            findings,
            [*curves, Grid(title="With 95% intervals", columns=columns, rows=rows)],
            warnings,
        )

    def _copying(self) -> Analysis:
        table = self.revisions[self.revisions["peers"] != ""]
        table = table.assign(copies=(table["copied"] != "").astype(float))
        findings = []
        for team in self._teams:
            by_members = _of_team(table[~table["synthesis"]], team)
            for arm in self._exchanges_in(by_members):
                if twin := self.config.control_of(arm):
                    name = f"copying: {team}, {arm}"
                    findings.append(self._paired(name, by_members, "copies", team, arm, twin, RATE))
        kinds = table["synthesis"].map({True: "synthesis", False: "revisions"})
        rows = [
            [arm, kind, str(len(revisions))]
            + [f"{revisions[key].mean():.0%}" for key in ("copies", "copied_best", "kept")]
            for (arm, kind), revisions in table.groupby(["arm", kinds], sort=False)
        ]
        columns = ["arm", "of its", "n", "copy a peer", "copy the best peer", "keep their own"]
        seeing = [name for name, arm in self.config.all_arms.items() if arm.sees == "solutions"]
        return Analysis(
            "Who copies whom",
            "A copy is at distance 0 from a peer's solution, and not from the author's last. "
            "An agent that works alone can hit on a peer's solution too, which is the control.",
            findings,
            [
                Grid(title="By arm", columns=columns, rows=rows),
                self._matrix(table[table["arm"].isin(seeing)]),
            ],
        )

    def _matrix(self, table: pd.DataFrame) -> Grid:
        def times_named(lists: pd.Series, author: str) -> int:
            return sum(
                count * names.split(",").count(author)
                for names, count in lists.value_counts().items()
            )

        def share_copied(revisions: pd.DataFrame, author: str) -> str:
            shown = times_named(revisions["peers"], author)
            copied = times_named(revisions["copied"], author)
            return f"{copied / shown:.0%} of {shown}" if shown else ""

        rows = [
            [copier, *(share_copied(revisions, author) for author in self.config.speakers)]
            for copier, revisions in table.groupby("speaker", sort=False)
        ]
        title = (
            "How often a speaker (row) copied a solution that it was shown, by its author (column)"
        )
        return Grid(title=title, columns=["", *self.config.speakers], rows=rows)

    def _critique(self) -> Analysis:
        table = self.revisions[self.revisions["change"].notna()]
        rows = [
            [arm, "yes" if critiqued else "no", str(len(revisions))]
            + [f"{(revisions['change'] == change).mean():.0%}" for change in (1, -1, 0)]
            for (arm, critiqued), revisions in table.groupby(["arm", "critiqued"], sort=False)
        ]
        findings = []
        for arm, revisions in table[table["critiqued"]].groupby("arm", sort=False):
            # Later rounds start from better solutions, which differ between the arms.
            first = table[table["round"] == revisions["round"].min()]
            unaided = self.config.arm_with("self_refine", revisions["team"].unique())
            if control := self.config.control_of(arm) or unaided:
                name = f"critique: {arm}"
                findings.append(self._paired(name, first, "change", _ALL, arm, control, (-1, 1)))
        columns = ["arm", "critiqued", "revisions", "better", "worse", "the same"]
        return Analysis(
            "Does critique help?",
            "Each revision against the solution that it revises, in the direction of its task. A "
            "finding is the share that got better less the share that got worse in the first round "
            "of critique, against revising without it.",
            findings,
            [Grid(title="Revisions", columns=columns, rows=rows)],
        )

    def _paired(
        self,
        name: str,
        table: pd.DataFrame,
        column: str,
        team: str,
        arm: str,
        control: str,
        bounds: Bounds,
    ) -> Finding:
        """The column in the arm less its control, by instance, over the teams that play both."""
        teams = [
            lineup
            for lineup in self.config.lineups
            if team in (_ALL, lineup)
            and self.scores.has(lineup, arm)
            and self.scores.has(lineup, control)
        ]
        table = table[table["team"].isin(teams)]
        ours, theirs = (table[table["arm"] == side] for side in (arm, control))
        difference = paired_difference(
            ours[column], ours["instance"], theirs[column], theirs["instance"], bounds
        )
        cells, control_cells = (
            [("q", lineup, side) for lineup in teams] for side in (arm, control)
        )
        description = name[0].upper() + name[1:]
        return self.scores.finding(
            name, description, difference.interval, difference.levels, cells, control, control_cells
        )

    def _exchanges_in(self, table: pd.DataFrame) -> list[str]:
        return [arm for arm in self._exchanges if (table["arm"] == arm).any()]

    @property
    def _exchanges(self) -> list[str]:
        return [name for name, arm in self.config.all_arms.items() if arm.protocol == "exchange"]

    @property
    def _teams(self) -> list[str]:
        teams = list(self.config.lineups)
        return [_ALL, *teams] if len(teams) > 1 else teams


def _of_team(table: pd.DataFrame, team: str) -> pd.DataFrame:
    return table if team == _ALL else table[table["team"] == team]


@dataclass(frozen=True)
class _Gains:
    """The sections on what each protocol gains: at equal budget, as MEG and MIG, and by factor."""

    config: TeamsConfig
    scores: Scores

    def __iter__(self) -> Iterator[Analysis]:
        sections = {
            "Seeing peers against working alone": (
                "Both arms start from the same first proposals, and make the same later ones.",
                list(self._against_twins()),
            ),
            "Against independent samples at equal budget": (
                "The same team draws independent proposals until it has used as many tokens, read "
                "and written, or as many evaluator calls, and keeps the best.",
                list(self._at_equal_budget()),
            ),
            "Marginal epistemic gain (MEG)": (
                "As published, the control is the best of three single-agent protocols on each "
                "task, which leaves even those three below zero. Its interval allows for that. "
                "On one baseline it is best-of-N.",
                list(self._meg()),
            ),
            "Marginal interaction gain (MIG)": (
                "As published, a mixed team is held to a higher baseline than a same-model one, so "
                "the two cannot be compared. That baseline is the best of noisy means, and its "
                "interval allows for it. The last row of each arm needs no baseline.",
                list(self._mig()),
            ),
            "Diversity and synthesis": (
                "The 2x2 factorial. `Same` is the mean of every speaker's own team. The paper's "
                "coefficients are the effect of each factor without the other.",
                list(self._factorial()),
            ),
        }
        for title, (text, findings) in sections.items():
            if findings:
                named = [
                    finding.model_copy(update={"description": f"Quality: {finding.description}"})
                    for finding in findings
                ]
                yield Analysis(title, text, named, [_plot(findings)], folded=len(findings) > 40)

    def _against_twins(self) -> Iterator[Finding]:
        for team, arm in self._played():
            twin = self.config.control_of(arm)
            if twin and self.config.all_arms[arm].protocol == "exchange":
                label = f"{team}, {arm}"
                yield self.scores.contrast(
                    f"interaction: {label}", label, [("q", team, arm)], twin, [("q", team, twin)]
                )

    def _at_equal_budget(self) -> Iterator[Finding]:
        for team, arm in self._played():
            for budget in BUDGETS:
                used = self.scores.level((budget, team, arm))
                if self.config.all_arms[arm].protocol == "single_shot" or not used:
                    continue
                finding = self.scores.contrast(
                    f"equal_{budget}: {team}, {arm}",
                    f"{team}, {arm}",
                    [("q", team, arm)],
                    f"samples at equal {budget}",
                    [(f"q_{budget}", team, arm)],
                )
                share = self.scores.level((f"matched_{budget}", team, arm)) / used
                short = f"the samples had only {share:.0%} of its {budget}: raise most_samples"
                yield finding.doubted(short if share < _CLOSE_ENOUGH else "")

    def _meg(self) -> Iterator[Finding]:
        for team, arm in self._played():
            home = team if team in self.config.speakers else self._first_speaker
            controls = [cell for protocol in _MEG_CONTROLS if (cell := self._cell(home, protocol))]
            cells, label = [("q", team, arm)], f"{team}, {arm}"
            if len(controls) == len(_MEG_CONTROLS):
                control = "the best control on each task"
                yield self.scores.against_best(
                    f"meg_published: {label}", label, cells, control, controls
                )
            if (fixed := self._cell(self._first_speaker, "best_of_n")) and [fixed] != cells:
                yield self.scores.contrast(
                    f"meg: {label}", label, cells, ", ".join(fixed[1:]), [fixed]
                )

    def _mig(self) -> Iterator[Finding]:
        speakers, contrast = list(self.config.speakers), self.scores.contrast
        shots = [cell for name in speakers if (cell := self._cell(name, "single_shot"))]
        for team, arm in self._played():
            if self.config.all_arms[arm].protocol in _SOLO:
                continue
            cells, label = [("q", team, arm)], f"{team}, {arm}"
            if len(shots) == len(speakers):
                control = f"{self._first_speaker}, single shot"
                yield contrast(f"mig: {label}", label, cells, control, shots[:1])
                if team not in speakers:
                    control = "the best single shot on each task"
                    yield self.scores.against_best(
                        f"mig_published: {label}", label, cells, control, shots
                    )
            members = dict.fromkeys(self.config.lineups[team])
            if team not in speakers and all(self.scores.has(name, arm) for name in members):
                alike = [("q", name, arm) for name in members]
                yield contrast(f"mixing: {label}", label, cells, "its members' own teams", alike)

    def _factorial(self) -> Iterator[Finding]:
        speakers = list(self.config.speakers)
        if MIXED not in self.config.lineups:
            return
        if not (merging := self.config.arm_with("moa", [MIXED, *speakers])):
            return
        selecting = self.config.control_of(merging)
        assert selecting
        # Each corner has as many cells, so that a mean over corners weighs them alike.
        same_selects = [("q", team, selecting) for team in speakers]
        same_merges = [("q", team, merging) for team in speakers]
        mixed_selects = [("q", MIXED, selecting)] * len(speakers)
        mixed_merges = [("q", MIXED, merging)] * len(speakers)

        def effect(name: str, label: str, cells: list[Cell], *control: Any) -> Finding:
            return self.scores.contrast(f"factorial.{name}", label, cells, *control)

        same, selection = same_selects + same_merges, same_selects + mixed_selects
        neither = ("same, selecting", same_selects)
        yield effect("diversity", "Mixed", mixed_selects + mixed_merges, "same", same)
        yield effect("synthesis", "Synthesis", same_merges + mixed_merges, "selection", selection)
        yield effect("diversity_alone", "Mixed, selecting", mixed_selects, *neither)
        yield effect("synthesis_alone", "Same, synthesising", same_merges, *neither)
        # The difference of the diagonals' means is half of the difference of differences.
        diagonal, other_diagonal = mixed_merges + same_selects, same_merges + mixed_selects
        half = effect("interaction", "Interaction", diagonal, "no interaction", other_diagonal)
        ends = half.model_dump(include={"estimate", "low", "high"}, exclude_none=True)
        doubled = {key: 2 * value for key, value in ends.items()}
        yield half.model_copy(update=doubled | {"level": None, "control_level": None})

    def _played(self) -> list[tuple[str, str]]:
        return [(team, arm) for team in self.config.lineups for arm in self.config.arms_of(team)]

    @property
    def _first_speaker(self) -> str:
        return next(iter(self.config.speakers))

    def _cell(self, team: str, protocol: str) -> Cell | None:
        arm = self.config.arm_with(protocol, [team])
        return ("q", team, arm) if arm else None


def _plot(findings: Sequence[Finding]) -> Coefficients:
    rows: dict[str, dict[str, str]] = {}
    for finding in findings:
        series = _SERIES.get(finding.name.partition(":")[0], "effect")
        rows.setdefault(finding.description, {})[series] = finding.name
    return Coefficients(title="With 95% intervals", x_label="difference in quality", rows=rows)


def episodes_section(plan: Plan) -> Analysis:
    """The section that shows every episode's proposals, in order."""
    episodes = plan.table("episodes").read()
    instances = {row["instance"]: row for row in plan.table("instances").records()}
    entries = (
        Entry(
            id=f"{instance}, {team}",
            prompt=_question(instances[instance]),
            facets={"Task": instances[instance]["task"], "Team": team},
            transcripts=list(map(_transcript, rows.to_dict("records"))),
        )
        for (instance, team), rows in episodes.groupby(["instance", "team"], sort=False)
    )
    viewer = Viewer(title="Episodes", sides=list(episodes["arm"].unique()[:2]))
    return Analysis(
        "Episodes",
        "Every proposal, in order, each with its visible score or the reason that it has none. "
        "Quality is the hidden score of the team's answer.",
        views=[plan.shelve(viewer, entries)],
        folded=True,
    )


def _transcript(episode: Row) -> Transcript:
    notes = [f"quality {episode['q']:.2f}" if episode["valid"] else "no valid answer"]
    fates = {"failed": "failed", "truncated": "cut off"}
    notes += [f"calls {fate}: {episode[key]}" for key, fate in fates.items() if episode[key]]
    messages = [Message(**proposal) for proposal in json.loads(episode["proposals"])]
    return Transcript(name=episode["arm"], note="; ".join(notes), messages=messages)


def _question(instance: Row) -> str:
    if instance["problem"]:
        return instance["problem"]["question"]
    seed = instance["instance_seed"]
    return load_task(instance["task"], None if pd.isna(seed) else int(seed)).question
