"""What a team works on: an optimisation task, a graded problem, or a question with no grader."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any, Protocol

from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.grade import Grade, NoScore, unless_cut_off
from sotlab.tasks.marks import stated_answers
from sotlab.tasks.optimisation.reading import Invalid, stated_value
from sotlab.tasks.optimisation.task import Task, jaccard_distance
from sotlab.text.reasoning import split_reasoning

_CHECKABLE = ("countdown", "rule")  # Their graders need no answer key.


@dataclass(frozen=True, eq=False)
class Assessment:
    """What a challenge makes of one reply."""

    solution: Any
    """None if the reply holds none of the right shape."""
    shown: str
    """All of the reply that another agent may be shown."""
    valid: bool
    score: float | None = None
    """The visible score. None if it is invalid, or the challenge has no visible evaluator."""
    reason: str = ""
    ballot: str | None = None
    """What it votes for, where the solution is prose."""


class Challenge(Protocol):
    """A question, with a way to assess replies and to measure how far apart two solutions are."""

    id: str
    question: str
    schema: dict[str, Any] | None
    scored: bool
    """Whether there is a visible evaluator, which agents and selection may consult."""
    maximise: bool

    def assess(self, text: str, truncated: bool) -> Assessment: ...

    def distance(self, a: Any, b: Any) -> float: ...


class Optimisation:
    """An optimisation task, whose visible score the team may consult."""

    scored = True

    def __init__(self, task: Task, constrained: bool = True) -> None:
        self.task, self.maximise = task, task.maximise
        self.id, self.question = f"{task.id}/{task.seed}", task.question
        self.schema = task.schema if constrained else None
        self._assessed: dict[str, Assessment] = {}  # Arms share many of their replies.

    def assess(self, text: str, truncated: bool) -> Assessment:
        if text not in self._assessed:
            self._assessed[text] = self._assess(text)
        return self._assessed[text]

    def _assess(self, text: str) -> Assessment:
        # Only the solution's own field goes on, so no agent hears another's claims about it.
        solution, shown = None, ""
        try:
            value = stated_value(text, self.task.key)
            solution, shown = self.task.read(value), json.dumps({self.task.key: value})
            return Assessment(solution, shown, True, self.task.visible(solution))
        except Invalid as fault:
            return Assessment(solution, shown, False, reason=str(fault))

    def distance(self, a: Any, b: Any) -> float:
        return self.task.distance(a, b)


class Graded:
    """A graded problem. Where the grader needs the answer key, the team never hears its verdict."""

    maximise = True
    schema: dict[str, Any] | None = None

    def __init__(self, problem: Problem) -> None:
        self.problem, self.id, self.question = problem, problem.id, problem.question
        self.scored = problem.grader in _CHECKABLE

    def assess(self, text: str, truncated: bool) -> Assessment:
        try:
            verdict = unless_cut_off(self.problem.grade(text), text, truncated)
        except NoScore as error:
            # The grader is hidden, so its failure must not change what the team does.
            verdict = Grade(True, math.nan, str(error))
        shown = split_reasoning(text).answer
        if not verdict.valid:
            return Assessment(None, shown, False, reason=verdict.reason)
        answer = Answer(shown if verdict.answer is None else verdict.answer, verdict.score)
        if not self.scored:
            return Assessment(answer, shown, True)
        return Assessment(answer, shown, True, verdict.score, verdict.reason)

    def distance(self, a: "Answer", b: "Answer") -> float:
        return float(a.said != b.said)


@dataclass(frozen=True)
class Answer:
    """The solution of a graded problem: what was answered, and its score."""

    said: str
    correct: float


class FreeForm:
    """A question with no grader, on which any answer is valid."""

    scored, maximise = False, True
    schema: dict[str, Any] | None = None

    def __init__(self, question: str) -> None:
        self.id, self.question = "question", question

    def assess(self, text: str, truncated: bool) -> Assessment:
        if answer := split_reasoning(text).answer:
            return Assessment(answer, answer, True, ballot=_ballot(answer))
        return Assessment(None, "", False, reason="the reply has no answer")

    def distance(self, a: str, b: str) -> float:
        """The share of their words that only one of the two uses."""
        return jaccard_distance(*(set(re.findall(r"\w+", text.lower())) for text in (a, b)))


def _ballot(answer: str) -> str | None:
    """What a reply votes for: its stated answer, or an opening yes or no, or its last number."""
    stated = stated_answers(answer)
    said = (stated[0] if stated else answer).casefold()
    if verdict := re.match(r"\W*(yes|no)(?:[,.!]|$)", said):
        return verdict[1]
    if numbers := re.findall(r"-?\d+(?:,\d{3})*(?:[./]\d+)?", said):
        return numbers[0 if stated else -1].replace(",", "")
    return " ".join(re.findall(r"\w+", said)) if stated else None
