"""The plain, steered and random-control replies to one prompt, as a stream of events."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sotlab.engines.calls import Prompt, Reply
from sotlab.engines.config import Sampling
from sotlab.engines.controls import opening_rate
from sotlab.engines.speaker import Speaker
from sotlab.engines.steering import Chance, Probe, Steering
from sotlab.errors import CallFailed
from sotlab.plan.gates import behind_random_gate
from sotlab.plan.interventions import at_random
from sotlab.play.backend import Backend
from sotlab.play.directions import Sum
from sotlab.play.settings import Arm, Trial
from sotlab.runs.concurrency import together
from sotlab.runs.journal import Journal
from sotlab.text.damage import is_degenerate

Event = dict[str, Any]
"""A message: `start`, then each arm's `text`, `tokens` and `reading`, and `reply` or `failed`."""


def arms_of(added: Sum | None, trial: Trial, rate: float = 0) -> dict[Arm, Steering | None]:
    """Each arm's steering. The draw decides the control's direction, or its gate at that `rate`."""
    if added is None:
        return {"plain": None}
    if trial.control == "gate" and added.steering.when:
        [control] = behind_random_gate([added.steering], rate, trial.draw)
    else:
        control = at_random(added.steering, trial.draw)
    return {"plain": None, "steered": added.steering, "random": control}


@dataclass(frozen=True)
class Replies:
    """One prompt and draw, whose replies go to the page as they are written."""

    backend: Backend
    journal: Journal
    prompt: Prompt
    sampling: Sampling
    draw: int
    probe: Probe | None
    send: Callable[[Event], None]

    async def stream(self, arms: dict[Arm, Steering | None]) -> None:
        """Generate all the arms at once. Cancelling withdraws their requests from the engine."""
        control, steering = arms.get("random"), arms.get("steered")
        if not (steering and control and isinstance(control.when, Chance)):
            await together(self._stream_arm(arm, arms[arm]) for arm in arms)
            return
        # A random gate opens as often as the probe did, so it waits for the steered reply.
        _, reply = await together(self._stream_arm(arm, arms[arm]) for arm in ("plain", "steered"))
        if reply is None:
            self.send({"kind": "failed", "arm": "random", "message": "The steered reply failed."})
            return
        rate = opening_rate(self.backend.model, steering, [(self.prompt, reply)])
        await self._stream_arm("random", behind_random_gate([steering], rate, self.draw)[0])

    async def _stream_arm(self, arm: Arm, steering: Steering | None) -> Reply | None:
        rate = steering.when.rate if steering and isinstance(steering.when, Chance) else 0
        sent_ids = sent_flags = 0

        def on_tokens(ids: list[int], opened: list[bool]) -> None:
            nonlocal sent_ids, sent_flags
            new = {"ids": ids[sent_ids:], "opened": opened[sent_flags:]}
            if new["ids"]:
                self.send({"kind": "tokens", "arm": arm, "rate": rate, **new})
                sent_ids, sent_flags = len(ids), len(opened)

        def on_text(text: str) -> None:
            self.send({"kind": "text", "arm": arm, "text": text})

        def on_reading(readings: list[float]) -> None:
            if math.isfinite(readings[0]):  # Otherwise the reply fails, and says why.
                self.send({"kind": "reading", "arm": arm, "reading": readings[0]})

        speaker = Speaker(
            self.backend.model,
            self.journal,
            self.sampling,
            steering,
            probes=[self.probe] if self.probe else [],
            _on_reading=on_reading,
            _on_tokens=on_tokens,
            _warns_of_shut_gates=False,  # The page does.
        )
        try:
            reply = await speaker.reply(self.prompt, draw=self.draw, on_text=on_text)
            self.send({"kind": "reply", "arm": arm, "rate": rate, **await self._shown(reply)})
        except CallFailed as error:
            self.send({"kind": "failed", "arm": arm, "message": str(error)})
            return None
        return reply

    async def _shown(self, reply: Reply) -> Event:
        speller, ids = self.backend.speller, reply.token_ids
        return {
            "text": reply.text,
            "ids": ids,
            "tokens": await speller.texts(ids) if speller and ids else None,
            "readings": reply.readings[0] if reply.readings else None,
            "steered": reply.steered,
            "steered_in_all": sum(last - first for first, last in reply.steered_spans or ()),
            "prompt_tokens": reply.prompt_tokens,
            "completion_tokens": reply.completion_tokens,
            "truncated": reply.truncated,
            "forced": reply.forced,
            "degenerate": is_degenerate(reply.text),
        }


def probe_caveat(probe: Probe, steering: Steering) -> str:
    """How far the colour shows the added vector itself, and not what the model did with it."""
    if probe.layer < steering.layer:
        return "That lies before the steered layer, so steering reaches it only through the text."
    if probe.layer > steering.layer:
        return "The added vector is carried on to that layer, so it may account for the colour."
    shift = steering.scale * float(probe.vector @ steering.vector)
    before = " before its threshold" if probe.threshold is not None else ""
    return (
        "Wherever the gate is open in the steered reply, the added vector alone accounts for "
        f"{shift:+.3g} of the reading{before}."
    )
