"""What happens inside episodes: diversity by round, copying and critique."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from sotlab import (
    Analysis,
    Curve,
    Finding,
    Grid,
    Series,
    cluster_mean,
    paired_difference,
)
from sotlab.stats.bootstrap import Bounds
from sotlab.stats.contrasts import RATE
from sotlab.studies.interaction_tax.config import TeamsConfig
from sotlab.studies.interaction_tax.scores import Scores

_ALL = "all teams"
_MOST_LEADING_LINES = 5


@dataclass(frozen=True)
class Dynamics:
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
                rows.append([f"{team}, {arm}", *(level.text for level in levels)])
                if twin := self.config.control_of(arm):
                    for number in list(by_round)[1:]:  # The twins share their first round.
                        name = f"diversity: {team}, {arm}, round {number}"
                        both = table[table["round"] == number]
                        finding = self._paired(name, both, "diversity", team, arm, twin, RATE)
                        description = f"Diversity in round {number}: {team}, {arm}"
                        findings.append(finding.model_copy(update={"description": description}))
            if series:
                is_planned = team == self.config.planned_team and self.config.talking_arms(team)
                curves.append(
                    Curve(
                        title=f"Diversity: {team}",
                        x_label="round (0 is before any talk)",
                        y_label="mean distance between solutions",
                        series=series,
                        lead=bool(is_planned) and len(series) <= _MOST_LEADING_LINES,
                    )
                )
        width = max(map(len, rows))
        columns = ["team and arm", *(f"round {number}" for number in range(width - 1))]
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
            [
                f"speaker {copier}",
                *(share_copied(revisions, author) for author in self.config.speakers),
            ]
            for copier, revisions in table.groupby("speaker", sort=False)
        ]
        title = (
            "How often a speaker (row) copied a solution that it was shown, by its author (column)"
        )
        authors = [f"from {author}" for author in self.config.speakers]
        return Grid(title=title, columns=["", *authors], rows=rows)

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
