"""The plain, steered and random-control replies to one prompt, as a stream of events."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sotlab.engines.calls import Prompt, Reply
from sotlab.engines.config import Sampling
from sotlab.engines.speaker import Speaker
from sotlab.engines.steering import Probe, Steering
from sotlab.errors import CallFailed
from sotlab.plan.interventions import at_random
from sotlab.play.backend import Backend
from sotlab.play.directions import Sum
from sotlab.play.settings import Arm
from sotlab.runs.concurrency import together
from sotlab.runs.journal import Journal
from sotlab.text.damage import is_degenerate

Event = dict[str, Any]
"""A message: `start`, then each arm's `text` and `reading`, and `reply` or `failed`."""


def arms_of(added: Sum | None, draw: int) -> dict[Arm, Steering | None]:
    """Each arm's steering. The control differs only in its direction, which the draw decides."""
    if added is None:
        return {"plain": None}
    return {"plain": None, "steered": added.steering, "random": at_random(added.steering, draw)}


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
        await together(self._stream_arm(arm, steering) for arm, steering in arms.items())

    async def _stream_arm(self, arm: Arm, steering: Steering | None) -> None:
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
            _warns_of_shut_gates=False,  # The page does.
        )
        try:
            reply = await speaker.reply(self.prompt, draw=self.draw, on_text=on_text)
            self.send({"kind": "reply", "arm": arm, **await self._shown(reply)})
        except CallFailed as error:
            self.send({"kind": "failed", "arm": arm, "message": str(error)})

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
