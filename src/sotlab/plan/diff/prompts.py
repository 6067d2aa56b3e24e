"""A file of prompts as problems, with any replies that it has."""

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sotlab.engines.calls import Prompt
from sotlab.errors import UserError
from sotlab.tasks.benchmarks.formats import WHOLE
from sotlab.tasks.benchmarks.problem import Problem, prompt_in
from sotlab.tasks.benchmarks.user_rows import pose
from sotlab.text.rows import Row, decode_cell, name_parts, read_rows
from sotlab.text.shapes import is_assistant_turn, is_user_turn, question_text, reply_text
from sotlab.text.traces import TEXT_FIELDS, cut_off_in, row_text, text_field

log = logging.getLogger(__name__)

_CHAT_FIELDS = ("messages", "conversations", "chat", "prompt")
_QUESTION_FIELDS = ("prompt", "question", "problem", "text")
_REPLY_FIELDS = (
    *("reply", "continuation"),
    *(name for name in TEXT_FIELDS if name not in _CHAT_FIELDS),
)


@dataclass(frozen=True)
class GivenReply:
    """A reply that the file holds."""

    problem: Problem
    text: str
    is_cut_off: bool


@dataclass(frozen=True)
class Prompts:
    """What a file of prompts holds. Rows with one prompt are one problem."""

    problems: list[Problem]
    replies: list[GivenReply]
    """One for each row, or none at all."""

    def first(self, count: int) -> "Prompts":
        """The first so many problems, with their replies."""
        problems = self.problems[:count]
        return Prompts(problems, [reply for reply in self.replies if reply.problem in problems])


def read_prompts(path: Path, grader: str | None) -> Prompts:
    """The rows of a table or a log, or the lines of a text file."""
    problems: dict[str, Problem] = {}
    replies, unanswered, has_answers = [], [], False
    for row in _rows(path):
        prompt, reply, reply_field = _exchange(row)
        problem = _problem(row, prompt, reply_field, grader)
        problem = problems.setdefault(problem.id, problem)
        has_answers = has_answers or "answer" in row.fields
        if reply is None:
            unanswered.append(row.place)
        else:
            replies.append(GivenReply(problem, reply, bool(cut_off_in(row, reply_field))))
    if not problems:
        raise UserError(f"{path}: holds no prompts.")
    if not any(reply.text.strip() for reply in replies):
        replies = []
    if replies and unanswered:
        raise UserError(f"{unanswered[0]}: has no reply, and other rows do. Give all one, or none.")
    if has_answers and not any(problem.grader for problem in problems.values()):
        log.warning("%s: `answer` is not used. To grade by it, name a grader, such as math.", path)
    return Prompts(list(problems.values()), replies)


def _rows(path: Path) -> Iterator[Row]:
    is_a_list = not path.is_dir() and name_parts(path)[1] == ".txt"
    for row in read_rows(path, {*_CHAT_FIELDS, *_QUESTION_FIELDS, *_REPLY_FIELDS}):
        if not is_a_list:
            yield row
            continue
        for number, line in enumerate(row.fields["text"].splitlines(), 1):
            if line.strip():
                yield Row({"prompt": line.strip()}, f"{path}, line {number}")


def _exchange(row: Row) -> tuple[Prompt, str | None, str]:
    """A row's prompt, its reply if it has one, and the field that holds that."""
    prompt_field, prompt = _prompt(row)
    if isinstance(prompt, list) and prompt[-1]["role"] == "assistant":
        prompt, reply, reply_field = prompt[:-1], prompt[-1]["content"], prompt_field
    else:
        try:
            reply_field = text_field(row, [name for name in _REPLY_FIELDS if name != prompt_field])
        except UserError:
            reply_field = ""
        has_reply = reply_field and row.fields.get(reply_field, "") is not None
        reply = row_text(row, reply_field) if has_reply else None
    if isinstance(prompt, list) and (not prompt or prompt[-1]["role"] != "user"):
        raise UserError(f"{row.place}: {prompt_field!r} has no user's turn for a reply to follow.")
    return prompt, reply, reply_field


def _prompt(row: Row) -> tuple[str, Prompt]:
    """The field that holds the row's chat or its question, and what it holds."""
    for name in _CHAT_FIELDS:
        value = row.fields.get(name)
        if isinstance(value, str) and (row.of_cells or name != "prompt"):
            value = decode_cell(value.strip())
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return name, [_message(row, name, turn) for turn in value]
    if not (name := next((name for name in _QUESTION_FIELDS if name in row.fields), "")):
        raise UserError(
            f"{row.place}: no prompt. Its fields are {', '.join(row.fields) or 'none'}. Call one "
            "`prompt`, `question` or `messages`."
        )
    question = row.text(name)
    if isinstance(system := row.fields.get("system"), str) and system.strip():
        turns = {"system": system.strip(), "user": question}
        return name, [{"role": role, "content": text} for role, text in turns.items()]
    # A `prompt` may be meant to end in a space or a line break.
    is_kept_whole = name == "prompt" and isinstance(row.fields[name], str)
    return name, row.fields[name] if is_kept_whole else question


def _message(row: Row, field: str, turn: Any) -> dict[str, str]:
    match turn:
        case _ if is_user_turn(turn):
            role, content = "user", question_text([turn])
        case _ if is_assistant_turn(turn):
            role, content = "assistant", reply_text(turn)
        case {"role": "system", "content": str(text)} | {"from": "system", "value": str(text)}:
            role, content = "system", text
        case _:
            role, content = "", None
    if content is None:
        raise UserError(
            f"{row.place}: {field!r} holds {turn!r:.60}. Give turns of the system, the user and "
            "the assistant, each with text."
        )
    return {"role": role, "content": content}


def _problem(row: Row, prompt: Prompt, reply_field: str, grader: str | None) -> Problem:
    """The row as a problem, whose `trl_prompt` is the prompt."""
    question = prompt if isinstance(prompt, str) else prompt[-1]["content"]
    fields = {name: value for name, value in row.fields.items() if name != reply_field}
    fields |= {"prompt": question, "grader": grader} if grader else {"prompt": question}
    posed = pose(replace(row, fields=fields), 0)  # It checks the grader, and unpads a cell.
    prompt = prompt_in(posed.instance) if isinstance(prompt, str) else prompt
    instance = {**posed.instance, "prompt": prompt}
    return Problem.of("own", WHOLE, replace(posed, instance=instance, identity=json.dumps(prompt)))
