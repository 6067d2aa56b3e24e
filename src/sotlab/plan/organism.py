"""The stage that pretrains the model organism, and its puzzles."""

from sotlab.engines.config import ModelConfig
from sotlab.plan.core import PlanCore
from sotlab.plan.tables import Items
from sotlab.training.config import Hardware, PretrainingConfig
from sotlab.training.stored_organism import ORGANISM, Organism, organism_problems

_SMOKE_PRETRAINING = PretrainingConfig(steps=5)


def organism(
    plan: PlanCore,
    count: int,
    pretraining: PretrainingConfig | None = None,
    *,
    tagged: bool = False,
) -> tuple[ModelConfig, Items]:
    """Pretrain the model organism. Returns it, and `count` puzzles on numbers that it never saw.

    It takes a question as raw text. After a failed try it sometimes says "wait" and tries again.
    A `tagged` organism closes with an answer block, and knows the dialogue form.
    """
    if pretraining is None:
        pretraining = _SMOKE_PRETRAINING if plan.config.smoke else PretrainingConfig()
    stored = Organism(pretraining, plan.seed, plan.config.checkpoints, tagged)
    plan.stage(
        ORGANISM,
        lambda: {"folder": str(stored.ensure())},
        about="the organism is built",
        hardware=Hardware(),
    )
    return stored.model, organism_puzzles(plan, count)


def organism_puzzles(plan: PlanCore, count: int, *, held_out: bool = True) -> Items:
    """Up to `count` of the organism's puzzles: held out, or on the numbers of its pretraining."""
    puzzles = organism_problems(plan.seed, held_out)[:count]
    identity = [ORGANISM, count, plan.seed] if held_out else [ORGANISM, count, plan.seed, "seen"]
    return Items(lambda: puzzles, len(puzzles), (), lambda: identity)
