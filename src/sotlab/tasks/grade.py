"""A grader's verdict."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Grade:
    valid: bool
    """An answer was found, and it obeys the task's rules."""
    score: float
    reason: str
