"""Do the voices inside a model help or harm its work with others?

Each experiment takes inner voices, a steered feature or a trained checkpoint into a team, and
compares it with a control.
"""

from typing import Any

from sotlab import Plan
from sotlab.studies.bridges import wording
from sotlab.studies.bridges.challenges import add_challenges
from sotlab.studies.bridges.clones import add_clones
from sotlab.studies.bridges.config import BridgesConfig
from sotlab.studies.bridges.dialogue import add_dialogue
from sotlab.studies.bridges.keeping import add_keeping
from sotlab.studies.bridges.readings import add_readings
from sotlab.studies.bridges.training import add_training

Config = BridgesConfig
PAPER = (
    "No paper has these experiments. They join the questions of the other studies, and have no "
    "published figures to compare with."
)


def study(config: Config, plan: Plan) -> None:
    if config.dialogue:
        add_dialogue(config, config.dialogue, plan.section("dialogue"))
    if config.surprise:
        surprise = plan.section("surprise")
        add_challenges(config, config.surprise, surprise)
        add_readings(config, config.surprise.statements, surprise)
        add_keeping(config, surprise)
    if config.clones:
        add_clones(config, config.clones, plan.section("clones"))
    if config.training:
        add_training(config, config.training, plan.section("training"))
    wording.tell(config, plan)


def smoke(config: BridgesConfig) -> dict[str, Any]:
    """The smallest sizes at which each experiment still runs."""
    short, verdict = {"sampling": {"max_tokens": 8}}, {"sampling": {"max_tokens": 32}}
    tasks = {name: {"count": 1} for name in config.teams.tasks}
    sizes: dict[str, Any] = short | {"teams": {"tasks": tasks, "rounds": 1}}
    if dialogue := config.dialogue:
        sizes["dialogue"] = {
            "problems": {name: {"count": 1} for name in dialogue.problems},
            "budgets": [8 * len(dialogue.perspectives)],
            "answer_tokens": 4,
            "judge": verdict if dialogue.judge.model else {},
        }
    if config.surprise:
        judge = config.surprise.judge
        # Its verdict must fit, whatever its own sampling is.
        sizes["surprise"] = {"statements": 2} | (
            {"judge": verdict} if judge and judge.sampling else {}
        )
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
