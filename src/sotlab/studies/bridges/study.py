"""Four experiments between the other studies, on the features and checkpoints of earlier runs."""

from typing import Any

from sotlab.runs.folder import Run
from sotlab.studies.bridges import clones, dialogue, surprise, teamwork
from sotlab.studies.bridges.config import BridgesConfig
from sotlab.studies.study import Part, Study

_BRIDGES: dict[str, Any] = {
    "dialogue": dialogue.part,
    "surprise": surprise.part,
    "clones": clones.part,
    "training": teamwork.part,
}


def _parts(config: BridgesConfig, run: Run) -> list[Part]:
    given = ((part, getattr(config, name)) for name, part in _BRIDGES.items())
    return [part(config, own, run) for part, own in given if own]


def _planned(config: BridgesConfig) -> list[str]:
    dose = f"{config.feature.dose:g}" if config.feature else ""
    return [
        "dialogue.correct: agents at * - society at *",
        f"surprise.discernment: feature at {dose} - random at {dose}",
        "clones.quality: feature-clones - random-clones",
        "training.mazes.gap_matched: *",
    ]


def _smoke(config: BridgesConfig) -> dict[str, Any]:
    short, verdict = {"sampling": {"max_tokens": 8}}, {"sampling": {"max_tokens": 32}}
    tasks = {name: {"count": 1} for name in config.teams.tasks}
    sizes: dict[str, Any] = short | {"teams": {"tasks": tasks, "rounds": 1}}
    if own := config.dialogue:
        sizes["dialogue"] = {
            "problems": {name: {"count": 1} for name in own.problems},
            "budgets": [8 * len(own.perspectives)],
            "answer_tokens": 4,
            "judge": verdict if own.judge.model else {},
        }
    if config.surprise:
        sizes["surprise"] = {"statements": 2}
    if config.clones:
        judges = {
            name: verdict for name, judge in config.clones.chats.judges.items() if judge.model
        }
        chats = {"runs": 1, "rounds": 1} | ({"judges": judges} if judges else {})
        sizes["clones"] = {"chats": chats}
    if config.training:
        mazes = config.training.mazes
        few = {"count": 1, "sides": mazes.sides[:2], "turns": 2, "judge": mazes.judge and verdict}
        sizes["training"] = {"steps": [0, "last"], "mazes": short | few}
    return sizes


BRIDGES = Study("Inner and outer societies", BridgesConfig, _parts, _smoke, _planned)
