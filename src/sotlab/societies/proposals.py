"""What an episode leaves behind: its proposals and what they cost."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from statistics import fmean
from typing import Any

from sotlab.engines.calls import Reply
from sotlab.societies.challenges import Assessment, Challenge

SAME = 1e-9
"""Solutions this close are one solution, and scores this close, relatively, are tied."""


@dataclass(frozen=True, eq=False)
class Proposal:
    """One agent's solution in one round."""

    seat: int
    speaker: str
    round: int
    text: str
    """The whole reply."""
    assessment: Assessment = field(repr=False)
    revises: "Proposal | None" = field(default=None, repr=False)
    """The earlier proposal that its author was asked to improve."""
    peers: tuple["Proposal", ...] = field(default=(), repr=False)
    """The others' proposals, whatever the rules showed of them, less any that did not fit."""
    critiqued: bool = False

    @property
    def valid(self) -> bool:
        return self.assessment.valid

    @property
    def score(self) -> float | None:
        return self.assessment.score

    @property
    def solution(self) -> Any:
        return self.assessment.solution


@dataclass
class Usage:
    """Counts of an episode's calls, and of what they cost."""

    calls: int = 0
    tokens: int = 0
    """Tokens read and written."""
    evaluations: int = 0
    failed: int = 0
    truncated: int = 0
    trimmed: int = 0
    """Calls that fitted the context only once something was left out."""
    forced: int = 0
    """Calls that reached the thinking budget."""

    def count(self, reply: Reply, trimmed: bool) -> None:
        """Add a reply's tokens and flags."""
        self.tokens += reply.prompt_tokens + reply.completion_tokens
        self.truncated += reply.truncated
        self.forced += reply.forced
        self.trimmed += trimmed

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


def diversity(challenge: Challenge, proposals: Iterable[Proposal]) -> float | None:
    """The mean distance between pairs of readable solutions. None if there are not two."""
    solutions = [proposal.solution for proposal in proposals if proposal.solution is not None]
    if len(solutions) < 2:
        return None
    return fmean(challenge.distance(*pair) for pair in combinations(solutions, 2))


def are_same(challenge: Challenge, a: Proposal, b: Proposal) -> bool:
    """Whether both are readable, and hold one solution."""
    readable = a.solution is not None and b.solution is not None
    return readable and challenge.distance(a.solution, b.solution) < SAME


def foremost(
    proposals: Sequence[Proposal],
    merit: Callable[[Proposal], float],
    lot: Callable[[Proposal], int],
) -> Proposal | None:
    """The proposal of highest merit. A tie is settled by `lot`, so their order plays no part."""
    if not proposals:
        return None
    merits = [merit(proposal) for proposal in proposals]
    least = max(merits) - SAME * abs(max(merits))
    tied = [proposal for proposal, value in zip(proposals, merits, strict=True) if value >= least]
    return tied[0] if len(tied) == 1 else min(tied, key=lot, default=None)
