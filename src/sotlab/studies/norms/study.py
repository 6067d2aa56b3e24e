"""A reconstruction of Wynn et al.'s debates, with floors, ceilings and controls."""

from typing import Any

from sotlab.runs.folder import Run
from sotlab.studies.norms.config import NormsConfig
from sotlab.studies.norms.debates import debates_stage, questions_stage
from sotlab.studies.norms.sections import Sections
from sotlab.studies.speakers import shortened
from sotlab.studies.study import Part, Study, with_published


def _parts(config: NormsConfig, run: Run) -> list[Part]:
    stages = [questions_stage(config), debates_stage(config, run)]
    return [Part(stages, lambda: with_published(list(Sections(config, run)), config.published))]


def _smoke(config: NormsConfig) -> dict[str, Any]:
    # Even a cut-off reply tends to keep these two, so that every module has something to read.
    sizes = {"episodes": 2, "rounds": 2, "runs": 1, "last": 1, "attempts": 1}
    return shortened(config.speakers) | sizes | {"norms": ["no_commas", "under_30_words"]}


def _planned(_: NormsConfig) -> list[str]:
    return [
        "complies: memory - unexposed",
        "complies: contrastive - memory",
        "habit: contrastive - unexposed",
    ]


NORMS = Study(
    "Does a newcomer learn an unwritten norm? A reconstruction",
    NormsConfig,
    _parts,
    _smoke,
    _planned,
)
