"""What an episode leaves behind: its proposals and what they cost."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from statistics import fmean
from typing import Any

from sotlab.societies.challenges import Assessment, Challenge

SAME = 1e-9
"""Solutions this close are one solution, and scores this close, relatively, are tied."""


@dataclass(frozen=True, eq=False)
class Proposal:
    seat: int
    speaker: str
    round: int
    text: str
    """The whole reply."""
    assessment: Assessment = field(repr=False)
    own: "Proposal | None" = field(default=None, repr=False)
    """The proposal that it revises."""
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
    calls: int = 0
    tokens: int = 0
    """Read and written."""
    evaluations: int = 0
    failed: int = 0
    truncated: int = 0
    trimmed: int = 0
    """Calls that fitted the context only once something was left out."""
    forced: int = 0
    """Calls that reached the thinking budget."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


def diversity(challenge: Challenge, proposals: Iterable[Proposal]) -> float | None:
    """The mean distance between pairs of readable solutions. None if there are not two."""
    found = [own.solution for own in proposals if own.solution is not None]
    return (
        fmean(challenge.distance(*pair) for pair in combinations(found, 2)) if found[1:] else None
    )


def are_same(challenge: Challenge, a: Proposal, b: Proposal) -> bool:
    readable = a.solution is not None and b.solution is not None
    return readable and challenge.distance(a.solution, b.solution) < SAME


def foremost(
    proposals: Sequence[Proposal],
    merit: Callable[[Proposal], float],
    lot: Callable[[Proposal], int],
) -> Proposal | None:
    """The highest in merit. A tie is settled by `lot`, so their order plays no part."""
    merits = [merit(own) for own in proposals]
    least = max(merits, default=0) - SAME * abs(max(merits, default=0))
    tied = [own for own, found in zip(proposals, merits, strict=True) if found >= least]
    return min(tied, key=lot) if tied[1:] else next(iter(tied), None)
