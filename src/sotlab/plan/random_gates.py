"""The control of a gate that a probe opens: a gate that opens as often, at random."""

from dataclasses import replace
from functools import cache, wraps
from typing import Any

from sotlab.engines.calls import Reply
from sotlab.engines.controls import opening_counts
from sotlab.engines.speaker import EPISODE, Speaker
from sotlab.engines.steering import Steering
from sotlab.errors import UserError
from sotlab.plan.core import PlanCore
from sotlab.plan.gates import behind_random_gate, probe_gated
from sotlab.plan.generating import Protocol, generate
from sotlab.plan.speakers import Steered


def random_gate(
    plan: PlanCore,
    gated: Steered,
    protocol: Protocol,
    problems: Any,
    *,
    name: str = "openings",
    arm: str = "gated",
    **options: Any,
) -> Steered:
    """The same steered speaker, behind a gate that opens at random as often as its probe does.

    A stage counts the probe's openings while `gated` follows the protocol, as the arm `arm`. The
    rate is that of all the problems together, so the control does not know which of them the probe
    picked. Those calls are in the journal for a later `generate`, whose `options` these are.
    """

    @wraps(protocol)  # So it is passed `arm` and `sample` if the protocol takes them.
    async def count(speaker: Speaker, problem: Any, **keys: Any) -> dict[str, int]:
        if not (steerings := probe_gated(speaker.steering)):
            return {"opened_tokens": 0, "selected_tokens": 0}
        replies: list[Reply] = []
        await protocol(replace(speaker, _on_reply=replies.append), problem, **keys)
        # The episode has each call's prompt, but also the calls of any other speaker.
        episode, reply_ids = EPISODE.get(), set(map(id, replies))
        calls = [call for call in episode.calls if id(call[1]) in reply_ids] if episode else []
        opened, selected = opening_counts(speaker.model, steerings[0], calls)
        return {"opened_tokens": opened, "selected_tokens": selected}

    options = {"about": "the tokens at which the probe opens the gate are counted"} | options
    counts = generate(plan, name, count, problems, {arm: gated}, metrics=False, **options)

    @cache
    def rate() -> float:
        rows = counts.read()
        if rows.empty or rows["failed"].all():
            raise UserError(f"{name}: no call succeeded, so the probe's rate is not known.")
        selected = rows["selected_tokens"].sum()
        return float(rows["opened_tokens"].sum() / selected) if selected else 0.0

    def steering(problem: str) -> list[Steering]:
        if not (steerings := probe_gated(gated.steering(problem))):
            raise UserError(
                f"{name}: a random gate stands in for one gate with a probe as `when`, which all "
                "of the speaker's steerings must share."
            )
        return behind_random_gate(steerings, rate(), plan.seed)

    return Steered(gated.base, steering)
