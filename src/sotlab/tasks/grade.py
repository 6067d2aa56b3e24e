"""A grader's verdict."""

import math
from dataclasses import dataclass, field

from sotlab.errors import CallFailed
from sotlab.tasks.marks import stated_answers
from sotlab.text.reasoning import Split, split_reasoning


class NoScore(CallFailed):
    """A user's grader gave None or NaN for a reply, whose score is then missing, and not zero."""


@dataclass(frozen=True)
class Grade:
    """A reply's score, with the reason for it."""

    valid: bool
    """An answer was found, and it obeys the task's rules."""
    score: float
    reason: str
    answer: str | None = field(default=None, compare=False)
    """What was said, in a form on which replies can vote. None if the task has no such form."""

    def as_json(self) -> dict[str, object]:
        score = None if math.isnan(self.score) else self.score
        return {"valid": self.valid, "score": score, "reason": self.reason}


def no_answer(split: Split, lacking: str) -> Grade:
    """The grade of a reply with no answer. `lacking` says what was sought and not found."""
    cause = "the think block never closes" if split.unclosed else lacking
    return Grade(False, 0, f"no answer found: {cause}")


def unless_cut_off(verdict: Grade, response: str, truncated: bool) -> Grade:
    """The verdict, unless the reply was cut off with no marked answer, and so ends on a mere
    try."""
    if truncated and not stated_answers((split := split_reasoning(response)).answer):
        return no_answer(split, "cut off before any marked answer")
    return verdict
