"""A row of a user's file as a problem: a `question`, or a `prompt` as TRL and verl take it."""

import json
import re
from dataclasses import replace
from typing import Any

from sotlab.errors import UserError
from sotlab.runs.plugins import is_plugin
from sotlab.tasks.benchmarks.problem import Posed, prompt_in
from sotlab.tasks.graders import check_task, grade
from sotlab.text.rows import Row, decode_cell

_SCORING = ("grader", "answer", "target", "rule")
"""A question with any of these is meant to be scored."""
_VERL_OBJECTS = ("reward_model", "extra_info")
_MESSAGES = re.compile(r"""\s*\[\s*\{.*["']role["']""", re.DOTALL)


def pose(row: Row, _seed: int) -> Posed:
    """The row's `prompt` or else its `question`, with its grader and all of its fields."""
    row = _from_cells(row) if row.of_cells else row
    if prompt_in(row.fields) is None:
        if "question" not in row.fields and "prompt" in row.fields:
            raise UserError(f"{row.place}: 'prompt' is blank. Give text or messages.")
        is_scored = any(row.fields.get(name) not in (None, "") for name in _SCORING)
        grader, instance = _with_grader(row) if is_scored else ("", row.fields)
        return Posed(row.text("question"), grader, _as_json(instance))
    prompt = _checked_prompt(row)
    grader, instance = _with_grader(row) if row.fields.get("grader") else ("", row.fields)
    instance = _as_json(instance | {"prompt": prompt})
    question = prompt if isinstance(prompt, str) else prompt[-1]["content"]
    return Posed(question, grader, instance, json.dumps(instance, sort_keys=True))


def as_one_question(posed: Posed) -> Posed:
    """The problem for a study that asks one question, and cannot send a chat.

    The row's `question` stands for a chat of several messages. It also names the problem if the
    prompt only repeats it.
    """
    prompt, question = prompt_in(posed.instance), str(posed.instance.get("question") or "").strip()
    is_chat = isinstance(prompt, list) and len(prompt) > 1
    if question and (is_chat or question == posed.question.strip()):
        return replace(posed, question=question, identity=None)
    return posed


def with_ground_truth(row: Row, truth: Any) -> Row:
    """The row with verl's ground truth under the names that the built-in graders read."""
    decoded = decode_cell(truth)
    truth_fields = decoded if isinstance(decoded, dict) else {"answer": truth}
    fields = truth_fields | row.fields
    if "numbers" in fields:
        fields.setdefault("nums", fields["numbers"])
    return replace(row, fields=fields)


def _with_grader(row: Row) -> tuple[str, dict[str, Any]]:
    check_task(grader := row.text("grader"), f"{row.place}: ")
    match row.fields.get("reward_model"):
        case {"ground_truth": truth} if not is_plugin(grader) and "answer" not in row.fields:
            row = with_ground_truth(row, truth)
    grade(grader, row, "")  # A bad instance is refused here, where its row is known.
    return grader, row.fields


def _from_cells(row: Row) -> Row:
    """A table's row with its chats and objects parsed, and the padding of its cells removed."""
    fields = {name: cell.strip() for name, cell in row.fields.items() if name or cell.strip()}
    for name in _VERL_OBJECTS:
        if isinstance(decoded := decode_cell(fields.get(name)), dict):
            fields[name] = decoded
    prompt = row.fields.get("prompt", "")
    if _MESSAGES.match(prompt):
        fields["prompt"] = decode_cell(prompt.strip())
        if isinstance(fields["prompt"], str):
            raise UserError(f"{row.place}: 'prompt' looks like messages, and is not valid JSON.")
    elif prompt:  # A text prompt may be meant to end in a space or a line break.
        fields["prompt"] = prompt.strip(" ") if prompt.startswith(" ") else prompt
    return replace(row, fields=fields)


def _checked_prompt(row: Row) -> str | list[dict[str, str]]:
    match prompt := row.fields["prompt"]:
        case str():
            return prompt
        case [*_, {"role": "user"}] if all(map(_is_message, prompt)):
            return [{"role": turn["role"], "content": turn["content"]} for turn in prompt]
    raise UserError(
        f"{row.place}: 'prompt' is {prompt!r:.60}. Give text, or messages with a `role` in lower "
        "case, text as `content` and no `tool_calls`, of which the user's is last."
    )


def _is_message(message: object) -> bool:
    match message:
        case {"role": str(role), "content": str(), **others}:
            # Many templates skip a message whose role they do not know, such as "System".
            return bool(re.fullmatch("[a-z_]+", role)) and not others.get("tool_calls")
    return False


def _as_json(fields: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(fields, default=str))
