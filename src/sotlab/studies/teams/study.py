"""Teams play protocols on verified tasks, beside the controls that the published design lacks."""

from typing import Any

from sotlab.runs.folder import Run
from sotlab.societies.catalogue import reads
from sotlab.studies.speakers import shortened
from sotlab.studies.study import Analysis, Part, Study, with_published
from sotlab.studies.teams import episodes, instances, overview
from sotlab.studies.teams.config import MIXED, TeamsConfig
from sotlab.studies.teams.dynamics import Dynamics
from sotlab.studies.teams.gains import Gains
from sotlab.studies.teams.scores import Scores


def _parts(config: TeamsConfig, run: Run) -> list[Part]:
    def analyse() -> list[Analysis]:
        scores = Scores(run.table("episodes"))
        analyses = [
            overview.levels(config, run, scores),
            *Dynamics(config, scores, run.table("rounds"), run.table("revisions")),
            *Gains(config, scores),
            overview.examples(run),
        ]
        return with_published(analyses, config.published)

    return [Part([instances.stage(config, run), episodes.stage(config, run)], analyse)]


def _smoke(config: TeamsConfig) -> dict[str, Any]:
    return shortened(config.speakers) | {
        "tasks": {name: {"count": 1} for name in config.tasks},
        "problems": {name: {"count": 1} for name in config.problems},
        "arms": {
            name: {"attempts": 1, "from_round": 1}
            | ({"rounds": 1} if "rounds" in reads(arm.protocol) else {})
            for name, arm in config.arms.items()
        },
        "most_samples": 3,
    }


def _planned(config: TeamsConfig) -> list[str]:
    team = MIXED if MIXED in config.lineups else next(iter(config.lineups))
    return [f"interaction: {team}, *", "factorial.diversity", "factorial.synthesis"]


INTERACTION_TAX = Study(
    "Does talking cost a team its diversity?", TeamsConfig, _parts, _smoke, _planned
)
