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


def prompt_in(fields: Mapping[str, Any]) -> Any:
    """A row's `prompt`, or None if that is absent or blank."""
    prompt = fields.get("prompt")
    is_blank = prompt != prompt or (isinstance(prompt, str) and not prompt.strip())
    return None if is_blank else prompt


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
    """What the grader reads, as JSON."""

    @property
    def fields(self) -> dict[str, Any]:
        """What its grader reads. For a problem from your own file, the whole row."""
        return json.loads(self.instance)

    @property
    def trl_prompt(self) -> str | list[dict[str, str]] | None:
        """The `prompt` of a user's row in TRL's form: text, or messages."""
        return prompt_in(self.fields) if self.benchmark == "own" else None

    def grade(self, response: str) -> Grade:
        """The verdict of this problem's grader on a reply."""
        if not self.grader:
            raise UserError(
                f"This study scores its replies, and {self.question!r:.60} has no grader."
            )
        return grade(self.grader, Row(self.fields, self.id), response)

    @classmethod
    def of(cls, benchmark: str, subtask: str, posed: "Posed") -> Self:
        """A posed question as a problem. Its id follows from the content, so a repeated row is
        one."""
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
