"""What happens inside episodes: diversity by round, copying, and what critique does."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from sotlab.plan.analysis import Analysis
from sotlab.report.views import Curve, Grid, Series
from sotlab.stats.bootstrap import Bounds, cluster_mean, paired_difference
from sotlab.stats.contrasts import RATE
from sotlab.stats.finding import Finding
from sotlab.studies.interaction_tax.config import TeamsConfig
from sotlab.studies.interaction_tax.scores import Scores

ALL = "all teams"


@dataclass(frozen=True)
class Dynamics:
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
            for arm in (arm for arm in self._exchanges if (table["arm"] == arm).any()):
                by_round = list(table[table["arm"] == arm].groupby("round"))
                levels = [
                    cluster_mean(own["diversity"], own["instance"], RATE) for _, own in by_round
                ]
                series.append(Series.of(arm, [number for number, _ in by_round], levels))
                rows.append([team, arm, *(own.text for own in levels)])
                if twin := self.config.control_of(arm):
                    for number, _ in by_round[1:]:
                        own = table[table["round"] == number]
                        name = f"diversity: {team}, {arm}, round {number}"
                        findings.append(self._paired(name, own, "diversity", team, arm, twin, RATE))
            curves += [Curve(title=team, x_label="round", series=series)] if series else []
        width = max(map(len, rows))
        columns = ["team", "arm", *(f"round {number}" for number in range(width - 2))]
        rows = [row + [""] * (width - len(row)) for row in rows]
        own = self.rounds[self.rounds["arm"].isin(self._exchanges)]
        missing = int(own["diversity"].isna().sum())
        return Analysis(
            "Diversity by round",
            "The mean distance between the members' solutions in a round, from 0 to 1. Solutions "
            "that a symmetry of the task maps to each other are at 0. Arms share round 0.",
            findings,
            [*curves, Grid(title="With 95% intervals", columns=columns, rows=rows)],
            [f"{missing} of {len(own)} rounds had under two readable solutions, and are left out."]
            if missing
            else [],
        )

    def _copying(self) -> Analysis:
        table = self.revisions[self.revisions["peers"] != ""]
        table = table.assign(copies=(table["copied"] != "").astype(float))
        members = table[~table["synthesis"]]
        findings = [
            self._paired(f"copying: {team}, {arm}", own, "copies", team, arm, twin, RATE)
            for team in self._teams
            for arm in self._exchanges
            if (twin := self.config.control_of(arm))
            and ((own := _of_team(members, team))["arm"] == arm).any()
        ]
        kinds = table["synthesis"].map({True: "synthesis", False: "revisions"})
        rows = [
            [
                arm,
                kind,
                str(len(own)),
                *(f"{own[k].mean():.0%}" for k in ("copies", "copied_best", "kept")),
            ]
            for (arm, kind), own in table.groupby(["arm", kinds], sort=False)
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
        def times(own: pd.DataFrame, column: str, source: str) -> int:
            return sum(
                count * names.split(",").count(source)
                for names, count in own[column].value_counts().items()
            )

        rows = []
        for copier, own in table.groupby("speaker", sort=False):
            pairs = [
                (times(own, "copied", s), times(own, "peers", s)) for s in self.config.speakers
            ]
            rows.append([copier, *(f"{a / b:.0%} of {b}" if b else "" for a, b in pairs)])
        title = (
            "How often a speaker (row) copied a solution that it was shown, by its author (column)"
        )
        return Grid(title=title, columns=["", *self.config.speakers], rows=rows)

    def _critique(self) -> Analysis:
        table = self.revisions[self.revisions["change"].notna()]
        rows = [
            [arm, "yes" if critiqued else "no", str(len(own))]
            + [f"{(own['change'] == change).mean():.0%}" for change in (1, -1, 0)]
            for (arm, critiqued), own in table.groupby(["arm", "critiqued"], sort=False)
        ]
        findings = []
        for arm, own in table[table["critiqued"]].groupby("arm", sort=False):
            # Later rounds start from better solutions, which differ between the arms.
            first = table[table["round"] == own["round"].min()]
            unaided = self.config.arm_with("self_refine", own["team"].unique())
            if control := self.config.control_of(arm) or unaided:
                name = f"critique: {arm}"
                findings.append(self._paired(name, first, "change", ALL, arm, control, (-1, 1)))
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
        teams = [
            t
            for t in self.config.lineups
            if team in (ALL, t) and self.scores.has(t, arm) and self.scores.has(t, control)
        ]
        table = table[table["team"].isin(teams)]
        ours, theirs = (table[table["arm"] == own] for own in (arm, control))
        found = paired_difference(
            ours[column], ours["instance"], theirs[column], theirs["instance"], bounds
        )
        cells, control_cells = ([("q", one, side) for one in teams] for side in (arm, control))
        description = name[0].upper() + name[1:]
        return self.scores.finding(
            name, description, found.interval, found.levels, cells, control, control_cells
        )

    @property
    def _exchanges(self) -> list[str]:
        return [name for name, arm in self.config.all_arms.items() if arm.protocol == "exchange"]

    @property
    def _teams(self) -> list[str]:
        teams = list(self.config.lineups)
        return [ALL, *teams] if len(teams) > 1 else teams


def _of_team(table: pd.DataFrame, team: str) -> pd.DataFrame:
    return table if team == ALL else table[table["team"] == team]
