"""Other studies, run inside this one. They share its journal, so a call is paid for once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from types import ModuleType
from typing import Any

import pandas as pd

from sotlab.plan.analysis import Analysis
from sotlab.plan.comparing import contrasts
from sotlab.plan.plan import Plan
from sotlab.plan.speakers import SpeakerConfig
from sotlab.runs.config import read_yaml, validate
from sotlab.runs.folder import Run
from sotlab.stats.contrasts import Arms, Outcome
from sotlab.stats.finding import Finding
from sotlab.studies.bridges.config import BridgesConfig
from sotlab.studies.interaction_tax import analysis
from sotlab.studies.interaction_tax import study as interaction_tax
from sotlab.studies.interaction_tax.analysis import Scores

SEEING, ALONE = "exchange", "exchange-alone"
CHANGE = (-1.0, 1.0)
"""The bounds of a difference between two rates."""
_UNLIKE_SHARES = 0.1
Lineups = Mapping[str, Sequence[str]]


def add_study(study: ModuleType, name: str, plan: Plan, **settings: Any) -> tuple[Any, Plan]:
    """Add another study's stages, with no report. Returns its config and its section."""
    shared = {"study": name, "seed": plan.seed, "checkpoints": plan.config.checkpoints}
    config = validate(study.Config, shared | settings, name)
    section = plan.section(name, config)
    study.add_stages(config, section)
    return config, section


def of_readable(
    arms: Arms, outcomes: Iterable[Outcome], pairs: Sequence[tuple[str, str]]
) -> list[Finding]:
    """For outcomes that an unreadable reply lacks. Arms that lose unlike shares are flagged."""
    lost, findings = arms.replies.groupby("arm")["unparseable"].mean(), []
    for outcome, (a, b) in product(outcomes, pairs):
        (finding,) = contrasts(arms, [outcome], [(a, b)], "surprise.")
        if abs(lost[a] - lost[b]) > _UNLIKE_SHARES:
            finding = finding.doubted(
                f"{lost[a]:.0%} vs {lost[b]:.0%} are left out (“{a}” vs “{b}”)"
            )
        findings.append(finding)
    return findings


def steered(config: BridgesConfig, **changes: Any) -> SpeakerConfig:
    assert config.feature
    return SpeakerConfig(model=config.model, steering=config.feature.model_copy(update=changes))


def feature_warnings(config: BridgesConfig) -> list[str]:
    assert config.feature and config.feature.run
    found_in = read_yaml(Run(config.feature.run).config_path)["model"]["name"]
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

    @cached_property
    def outcomes(self) -> pd.DataFrame:
        """A row for each instance and team, which is its `arm`."""
        keys = ["instance", "task", "team"]
        episodes = self.plan.read("episodes").set_index([*keys, "arm"]).unstack("arm")
        rounds = self.plan.read("rounds").astype({"diversity": float})
        diversity = rounds.set_index([*keys, "arm", "round"])["diversity"].unstack(["arm", "round"])
        last = rounds["round"].max()
        columns = {
            "solo": self.plan.read("sampling").set_index(keys)["q"],
            "quality": episodes["q", SEEING],
            "quality_tax": episodes["q", SEEING] - episodes["q", ALONE],
            "first_diversity": diversity[SEEING, 0],
            "last_diversity": diversity[SEEING, last],
            "diversity_tax": diversity[SEEING, last] - diversity[ALONE, last],
            "failed": episodes["failed"].any(axis=1),
            "truncated": episodes["truncated"].any(axis=1),
            "forced": episodes["forced"].any(axis=1) if "forced" in episodes else False,
            "unparseable": ~episodes["valid"].all(axis=1),
        }
        return pd.DataFrame(columns).reset_index().rename(columns={"team": "arm"})

    def at_floor(self, team: str) -> bool:
        return len(analysis.floored_tasks(self.config, self.plan, team)) == len(self.config.tasks)

    @cached_property
    def overview(self) -> Analysis:
        found = analysis.levels(self.config, self.plan, Scores(self.plan.read("episodes")))
        grids = [view for view in found.views if view.kind == "grid"]
        return replace(
            found, views=[*grids, *analysis.episodes_section(self.plan).views], folded=True
        )
