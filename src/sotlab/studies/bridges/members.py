"""Other studies, run inside this one. They share its journal, so a call is paid for once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from sotlab.runs.config import read_yaml, validate
from sotlab.runs.folder import Run
from sotlab.runs.sections import View
from sotlab.runs.stages import Stage
from sotlab.studies.bridges.config import BridgesConfig
from sotlab.studies.speakers import SpeakerConfig
from sotlab.studies.study import Analysis, Study
from sotlab.studies.teams import overview
from sotlab.studies.teams.scores import Scores
from sotlab.studies.teams.study import INTERACTION_TAX

SEEING, ALONE = "exchange", "exchange-alone"
Lineups = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Member:
    config: Any
    run: View
    stages: list[Stage]


def member(study: Study, name: str, config: BridgesConfig, run: Run, **settings: Any) -> Member:
    shared = {"study": name, "seed": config.seed, "checkpoints": config.checkpoints}
    own, view = validate(study.config, shared | settings, name), View(run, name)
    stages = [view.outside(stage) for part in study.parts(own, view) for stage in part.stages]
    return Member(own, view, stages)


def steered(config: BridgesConfig, **changes: Any) -> SpeakerConfig:
    assert config.feature
    return SpeakerConfig(model=config.model, steering=config.feature.model_copy(update=changes))


def feature_warnings(config: BridgesConfig) -> list[str]:
    assert config.feature and config.feature.run
    found_in = read_yaml(Run(config.feature.run).config_path)["model"]["name"]
    return [
        f"The feature and its doses come from {found_in}, and may mean something else in "
        f"{config.model.name}."
    ] * (found_in != config.model.name)


class Exchanges:
    """Teams that exchange solutions, and their twins that work alone."""

    def __init__(
        self,
        name: str,
        config: BridgesConfig,
        run: Run,
        speakers: Mapping[str, SpeakerConfig],
        lineups: Lineups,
    ) -> None:
        teams = config.teams
        own = member(
            INTERACTION_TAX,
            name,
            config,
            run,
            speakers=speakers,
            sampling=config.sampling,
            teams=lineups,
            tasks=teams.tasks,
            constrained=teams.constrained,
            arms={SEEING: {"rounds": teams.rounds, "teams": list(lineups)}},
            most_samples=1,
        )
        self.config, self.run, self.stages = own.config, own.run, own.stages

    @cached_property
    def outcomes(self) -> pd.DataFrame:
        """A row for each instance and team, which is its `arm`."""
        keys = ["instance", "task", "team"]
        episodes = self.run.table("episodes").set_index([*keys, "arm"]).unstack("arm")
        rounds = self.run.table("rounds").astype({"diversity": float})
        diversity = rounds.set_index([*keys, "arm", "round"])["diversity"].unstack(["arm", "round"])
        last = rounds["round"].max()
        columns = {
            "solo": self.run.table("sampling").set_index(keys)["q"],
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
        return len(overview.floored_tasks(self.config, self.run, team)) == len(self.config.tasks)

    @cached_property
    def overview(self) -> Analysis:
        found = overview.levels(self.config, self.run, Scores(self.run.table("episodes")))
        grids = [view for view in found.views if view.kind == "grid"]
        return replace(found, views=[*grids, *overview.examples(self.run).views], folded=True)
