"""Debates that were held elsewhere, as graded turns."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

from sotlab import UserError
from sotlab.runs.hashing import digest
from sotlab.runs.progress import track
from sotlab.societies.challenges import FreeForm
from sotlab.studies.interaction_tax.config import ImportedDebates
from sotlab.tasks.grade import Grade, NoScore, unless_cut_off
from sotlab.tasks.graders import grade
from sotlab.text.damage import stops_short
from sotlab.text.debates import Debate, Turn, read_debates
from sotlab.text.openings import Ending, cut_off_reasoning
from sotlab.text.reasoning import OPEN, split_reasoning
from sotlab.text.rows import Row
from sotlab.text.traces import prompt_opens_reasoning

_KEYED = ("math", "choice", "exact")
_REMEDY = "Give each turn its finish_reason, `stop` or `length`."
_UNGRADED = {"correct": None, "answer": None, "truncated": False, "unparseable": False}


def graded_turns(sources: Mapping[str, ImportedDebates]) -> list[dict[str, Any]]:
    """A row for every agent in every round of every debate. One that the log lacks has failed."""
    return [row for log, source in sources.items() for row in _rows_of(log, source)]


def _rows_of(log: str, source: ImportedDebates) -> Iterator[dict[str, Any]]:
    debates = read_debates(source.path)
    numbers = sorted({turn.round for debate in debates for turn in debate.turns})
    if len(numbers) < 2 or all(len(debate.agents) < 2 for debate in debates):
        raise UserError(
            f"{source.path}: a debate needs two or more agents, and two or more rounds."
        )
    texts = _texts(debates)
    for debate in track(debates, f"grading {log}"):
        instance = _instance(debate, source.grader)
        turns = {(turn.agent, turn.round): turn for turn in debate.turns}
        # Logs may number different problems alike, so the key is part of a problem's name.
        problem = digest([debate.question.split(), str(instance.fields.get("answer"))])[:12]
        about = {"log": log, "debate": debate.name, "problem": problem, "question": debate.question}
        last = numbers.index(max(turn.round for turn in debate.turns))
        for place, number in enumerate(numbers[: last + 1]):
            for agent in debate.agents:
                row = about | {"agent": agent, "round": place, "is_final": place == last}
                turn = turns.get((agent, number))
                if turn is None or turn.trace.failure:
                    reason = turn.trace.failure if turn else "The log has no such turn."
                    yield row | _UNGRADED | {"text": "", "failed": True, "reason": reason}
                else:
                    yield row | _graded(turn, texts[id(turn)], source.grader, instance)


def _texts(debates: Sequence[Debate]) -> dict[int, str]:
    """Each turn's text by the turn's `id`, with the think tag that its prompt held, if it did."""
    by_author: dict[tuple[str, str], list[Turn]] = defaultdict(list)
    for debate in debates:
        for turn in debate.turns:
            by_author[turn.trace.model, turn.agent].append(turn)
    texts = {}
    for author, turns in by_author.items():
        traces = [turn.trace for turn in turns]
        endings = [
            Ending.of(trace.text, trace.cut_off, prompt_opens_reasoning(trace.row))
            for trace in traces
        ]
        are_bare = cut_off_reasoning(endings, ", ".join(author), _REMEDY)
        for turn, is_bare in zip(turns, are_bare, strict=True):
            texts[id(turn)] = OPEN + turn.trace.text if is_bare else turn.trace.text
    return texts


def _instance(debate: Debate, grader: str) -> Row:
    """What the grader reads. Options that have no field are taken from the question."""
    instance = debate.instance
    if grader != "choice" or "options" in instance.fields:
        return instance
    options: list[str] = []
    _, *pieces = re.split(r"(?<!\S)\(?([A-Z])\) ", debate.question)
    for letter, option in zip(pieces[::2], pieces[1::2], strict=True):
        if letter == "A":
            options = []
        if ord(letter) - ord("A") == len(options):
            options.append(option.partition(" Explain your")[0].strip(", \n"))
    return replace(instance, fields=instance.fields | {"options": options}) if options else instance


def _graded(turn: Turn, text: str, grader: str, instance: Row) -> dict[str, Any]:
    # Few logs say why a reply ended, and the last number of one that stops short is no answer.
    is_cut_off = stops_short(text) if turn.trace.cut_off is None else turn.trace.cut_off
    row = {"text": text, "truncated": is_cut_off or split_reasoning(text).unclosed}
    try:
        verdict = unless_cut_off(grade(grader, instance, text), text, is_cut_off)
    except NoScore as error:
        return _UNGRADED | row | {"failed": True, "reason": str(error)}
    return row | {
        "correct": float(verdict.score),
        "answer": _ballot(verdict, text, grader, instance) if verdict.valid else None,
        "unparseable": not verdict.valid,
        "failed": False,
        "reason": verdict.reason,
    }


def _ballot(verdict: Grade, text: str, grader: str, instance: Row) -> str:
    """What a valid reply votes for, spelt so that equal answers are equal text."""
    if grader in _KEYED and verdict.score == 1:
        return f"right: {instance.text('answer')}"
    if verdict.answer is None:
        assessment = FreeForm("").assess(text, truncated=False)
        return assessment.ballot or assessment.shown
    if re.fullmatch(r"-?\d{1,30}[./]\d{1,30}", verdict.answer):
        with suppress(ZeroDivisionError):
            return str(Fraction(verdict.answer))
    return verdict.answer
