"""Which norms can the newcomer keep when it is told them?

A newcomer that cannot carry out a norm cannot show that it has learned it. So it opens a debate on
each question, once for each norm that it is told, and once untold.
"""

from itertools import product
from typing import Any

import pandas as pd

from sotlab import Items, Plan, Problem, ProblemsConfig, Sampling, SpeakerConfig, StudyConfig
from sotlab.societies.community import Newcomer, Room, Treatment
from sotlab.societies.norm_modules import Caller, Learner
from sotlab.societies.proposals import Usage
from sotlab.tasks.norms import load_norms

ARMS = ("untold", "told")


class Config(StudyConfig):
    newcomer: SpeakerConfig
    sampling: Sampling
    questions: ProblemsConfig
    left_out: tuple[str, ...] = ()
    """Norms that are not tried."""


def study(config: Config, plan: Plan) -> None:
    caller = Caller(plan.speaker(config.newcomer, config.sampling), Usage())
    norms = {name: norm for name, norm in load_norms().items() if name not in config.left_out}
    questions = plan.problems(config.questions)

    async def open_debate(item: tuple[str, str, Problem]) -> dict[str, Any]:
        name, arm, problem = item
        room = Room(norms[name], habits={}, habit_rate=0, callers=(), attempts=1)
        treatment = Treatment(told=arm == "told", exposed=False)
        newcomer = Newcomer(treatment, room, caller, Learner("none", caller), remembered=1)
        (turn,) = await newcomer.debate(problem.question, [[]], (problem.id,))
        keys = {"problem": problem.id, "arm": arm, "norm": name}
        complies = float(norms[name].kept_by(turn.text))
        return keys | {"text": turn.text, "truncated": turn.cut_off, "complies": complies}

    def items() -> list[tuple[str, str, Problem]]:
        return list(product(norms, ARMS, questions.load()))

    messages = plan.stage(
        "messages",
        open_debate,
        Items(items, len(norms) * len(ARMS) * questions.most),
        speakers=[caller.speaker],
        keys=("problem", "arm", "norm"),
    )

    def by_norm() -> pd.DataFrame:
        shares = messages.read().pivot_table("complies", "norm", "arm")
        return shares.sort_values("told", ascending=False)

    plan.compare(
        "Being told", messages, ["complies"], "told", ["untold"], by="norm", overview=False
    )
    plan.view("The share of messages that keep each norm", by_norm)
