"""What the experiments share: other studies run inside this one, and caveats on findings.

Those studies share this one's journal, so a call is paid for once.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import ModuleType
from typing import Any

import pandas as pd

from sotlab import Analysis, Finding, Plan, SpeakerConfig
from sotlab.runs.config import validate
from sotlab.runs.folder import Run
from sotlab.studies.bridges.config import BridgesConfig
from sotlab.studies.interaction_tax import study as interaction_tax
from sotlab.studies.interaction_tax.analysis import floored_tasks, levels
from sotlab.studies.interaction_tax.episodes import episodes_section
from sotlab.studies.interaction_tax.scores import Scores

SEEING, ALONE = "exchange", "exchange-alone"
CHANGE = (-1.0, 1.0)
"""The bounds of a difference between two rates."""
Lineups = Mapping[str, Sequence[str]]
"""For each team, the speaker in each of its seats."""


def add_study(study: ModuleType, name: str, plan: Plan, **settings: Any) -> tuple[Any, Plan]:
    """Add another study's stages, with no report. Returns its config and its section."""
    shared = {"study": name, "seed": plan.seed, "checkpoints": plan.config.checkpoints}
    config = validate(study.Config, shared | settings, name)
    section = plan.section(name, config)
    study.add_stages(config, section)
    return config, section


def with_caveats(analysis: Analysis, caveat: Callable[[Finding, str, str], str]) -> Analysis:
    """The section, with any `caveat(finding, arm, control)` added to each finding of `compare`."""
    findings = []
    for finding in analysis.findings:
        arm = finding.name.partition(": ")[2].removesuffix(f" - {finding.control}")
        findings.append(finding.doubted(caveat(finding, arm, finding.control)))
    return replace(analysis, findings=findings)


def steered(config: BridgesConfig, **changes: Any) -> SpeakerConfig:
    """The model, steered by the feature with those changes to its settings."""
    assert config.feature
    return SpeakerConfig(model=config.model, steering=config.feature.model_copy(update=changes))


def feature_warnings(config: BridgesConfig) -> list[str]:
    """A warning if the feature was found in another model than the one that it steers here."""
    assert config.feature and config.feature.run
    found_in = Run(config.feature.run).stored_settings()["model"]["name"]
    if found_in == config.model.name:
        return []
    return [
        f"The feature and its doses come from {found_in}, and may mean something else in "
        f"{config.model.name}."
    ]


class Exchanges:
    """Teams that exchange solutions, and their twins that work alone."""

    def __init__(
        self,
        name: str,
        config: BridgesConfig,
        plan: Plan,
        speakers: Mapping[str, SpeakerConfig],
        lineups: Lineups,
    ) -> None:
        self.config, self.plan = add_study(
            interaction_tax,
            name,
            plan,
            speakers=speakers,
            sampling=config.sampling,
            teams=lineups,
            tasks=config.teams.tasks,
            constrained=config.teams.constrained,
            arms={SEEING: {"rounds": config.teams.rounds, "teams": list(lineups)}},
            most_samples=1,
        )
        self.outcomes = self.plan.table("episodes").transformed(self._by_instance)
        """A table with a row for each instance and team. The team is the row's `arm`."""

    def at_floor(self, team: str) -> bool:
        """Whether the team is at the floor on every task."""
        return len(floored_tasks(self.config, self.plan, team)) == len(self.config.tasks)

    @cached_property
    def overview(self) -> Analysis:
        """A folded section with the teams' levels, their episodes and any warnings."""
        section = levels(self.config, self.plan, Scores(self.plan.table("episodes").read()))
        grids = [view for view in section.views if view.kind == "grid"]
        return replace(section, views=[*grids, *episodes_section(self.plan).views], folded=True)

    def episodes(self, title: str) -> Analysis:
        """A section in which the episodes can be read."""
        return replace(episodes_section(self.plan), title=title)

    def _by_instance(self, episodes: pd.DataFrame) -> pd.DataFrame:
        # An exchange and its twin that works alone become columns of one row.
        keys = ["instance", "task", "team"]
        episodes = episodes.set_index([*keys, "arm"]).unstack("arm")
        rounds = self.plan.table("rounds").read().astype({"diversity": float})
        diversity = rounds.set_index([*keys, "arm", "round"])["diversity"].unstack(["arm", "round"])
        last = rounds["round"].max()
        columns = {
            "solo": self.plan.table("sampling").read().set_index(keys)["q"],
            "quality": episodes["q", SEEING],
            "quality_tax": episodes["q", SEEING] - episodes["q", ALONE],
            "first_diversity": diversity[SEEING, 0],
            "last_diversity": diversity[SEEING, last],
            "diversity_tax": diversity[SEEING, last] - diversity[ALONE, last],
            "failed": episodes["failed"].any(axis=1),
            "truncated": episodes["truncated"].any(axis=1),
            "forced": episodes["forced"].any(axis=1),
            "unparseable": ~episodes["valid"].all(axis=1),
        }
        return pd.DataFrame(columns).reset_index().rename(columns={"team": "arm"})
