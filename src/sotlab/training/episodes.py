"""What is kept of one pass through a protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sotlab.engines.calls import Reply
from sotlab.engines.chat import Rendered
from sotlab.engines.steering import Probe, Steering
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.text.reasoning import OPEN

POLICY = "policy"
"""The policy's name among the speakers of a stored episode."""


@dataclass(frozen=True)
class Turn:
    """One call of the policy, with the very tokens that it read and wrote."""

    prompt: Rendered
    reply: Reply
    steering: Sequence[Steering] = ()
    probes: Sequence[Probe] = ()
    forced: range = range(0)
    """The places in the reply of tokens that closed its think block for it."""

    @property
    def token_ids(self) -> list[int]:
        assert self.reply.token_ids is not None
        return self.reply.token_ids

    @property
    def chosen(self) -> list[int]:
        """The places in the reply of the tokens that the policy drew. Only these are trained."""
        return [place for place in range(len(self.token_ids)) if place not in self.forced]


@dataclass
class Played:
    """An episode: one pass through the protocol on one problem."""

    problem: Problem
    turns: list[Turn] = field(default_factory=list)
    """The policy's calls. There are none if the episode failed."""
    calls: list[dict[str, Any]] = field(default_factory=list)
    """The calls of every speaker, as they are stored."""
    result: Reply | dict[str, Any] | None = None
    """A reply for `rl.reward` to score, or a row with `reward`. None if the episode failed."""
    failure: str = ""

    @property
    def tokens(self) -> int:
        """The number of tokens in the policy's replies."""
        return sum(turn.reply.completion_tokens for turn in self.turns)


def full_text(reply: Reply) -> str:
    """The reply, with any think tag that its prompt opened."""
    return OPEN + reply.text if reply.opened_think else reply.text
