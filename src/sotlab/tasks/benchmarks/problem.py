"""A problem as it is put to a model, with all that its grader needs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from sotlab.errors import UserError
from sotlab.runs.hashing import digest
from sotlab.tasks.grade import Grade
from sotlab.tasks.graders import grade
from sotlab.text.rows import Row


@dataclass(frozen=True)
class Problem:
    """A question with its grader.

    Every field is text, so a table of problems reads back as it was written.
    """

    id: str
    benchmark: str
    subtask: str
    question: str
    grader: str
    """Empty for a problem with no answer."""
    instance: str
    """As JSON."""

    @property
    def fields(self) -> dict[str, Any]:
        """What its grader reads. For a problem from your own file, the whole row."""
        return json.loads(self.instance)

    @property
    def trl_prompt(self) -> str | list[dict[str, str]] | None:
        """Of a row in TRL's form, which has a `prompt` and no `question`: text, or messages."""
        fields = self.fields if self.benchmark == "own" else {}
        return None if "question" in fields else fields.get("prompt")

    def grade(self, response: str) -> Grade:
        if not self.grader:
            raise UserError(
                f"This study scores its replies, and {self.question!r:.60} has no grader."
            )
        return grade(self.grader, Row(self.fields, self.id), response)

    @classmethod
    def of(cls, benchmark: str, subtask: str, posed: "Posed") -> Self:
        """The id follows from the content, so a repeated question is one problem."""
        name = f"{benchmark}/{digest(posed.identity or posed.question)[:12]}"
        instance = json.dumps(posed.instance)
        return cls(name, benchmark, subtask, posed.question, posed.grader, instance)


@dataclass(frozen=True)
class Posed:
    """What a benchmark's reader makes of one row."""

    question: str
    grader: str
    instance: Mapping[str, Any]
    identity: str | None = None
    """What makes two rows the same problem, where that is not the whole question."""
