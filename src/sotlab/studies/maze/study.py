"""Solo, pairs and relays on split mazes, beside players who never talk."""

from typing import Any

from sotlab.runs.folder import Run
from sotlab.studies.maze.config import MazeStudyConfig
from sotlab.studies.maze.playing import play_stage, score_stage
from sotlab.studies.maze.sections import Sections
from sotlab.studies.speakers import shortened
from sotlab.studies.study import Part, Study, with_published


def _parts(config: MazeStudyConfig, run: Run) -> list[Part]:
    stages = [play_stage(config, run), score_stage(config, run)]
    return [Part(stages, lambda: with_published(list(Sections(config, run)), config.published))]


def _smoke(config: MazeStudyConfig) -> dict[str, Any]:
    return shortened(config.speakers) | {
        "mazes": {"count": 2},
        "turns": 3,
        "relay": config.relay and {"at": [2]},
        "judge": config.judge and {"sampling": {"temperature": 0, "max_tokens": 32}},
    }


def _planned(config: MazeStudyConfig) -> list[str]:
    score = "lenient" if config.moves == "free" else "strict"
    return [f"{score}: pair {name} + {name} - halves {name}" for name in config.speakers]


COLLABORATION_GAP = Study(
    "Can models that solve a maze alone solve it together?",
    MazeStudyConfig,
    _parts,
    _smoke,
    _planned,
)
