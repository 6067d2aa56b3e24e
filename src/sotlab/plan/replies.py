"""One reply as a table row, and the warnings that every table of them shares."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from sotlab.engines.calls import Reply
from sotlab.engines.thinking import forced_warnings
from sotlab.errors import CallFailed
from sotlab.stats.contrasts import FLAGS, FORCED, count_forced
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.grade import Grade, NoScore, unless_cut_off
from sotlab.text.reasoning import OPEN

_FLOOR = 0.1


def user(text: str) -> dict[str, str]:
    """A chat message from the user."""
    return {"role": "user", "content": text}


def assistant(text: str) -> dict[str, str]:
    """A chat message from the model."""
    return {"role": "assistant", "content": text}


def grade(problem: Problem, reply: Reply) -> dict[str, Any]:
    """A reply as a row of a table. `correct` is its score, or None if the problem has no answer."""
    return graded(row_of(reply), problem.grade if getattr(problem, "grader", "") else None)


def row_of(reply: Reply) -> dict[str, Any]:
    """A reply as a row, with no score."""
    row = {
        # With the tag restored, the stored text splits the same way for any later reader.
        "text": OPEN + reply.text if reply.opened_think else reply.text,
        "tokens": reply.completion_tokens,
        "engine": reply.engine,
        "forced": reply.forced,
        "opened": reply.opened_think,
        "failed": False,
        "truncated": reply.truncated,
        "reason": "",
    }
    return row if reply.readings is None else row | {"readings": reply.readings}


def failed_row(error: CallFailed) -> dict[str, Any]:
    """The row of a call that gave no reply."""
    missing = {"text": "", "tokens": None, "engine": None, "forced": False, "opened": False}
    return missing | {"failed": True, "truncated": False, "reason": str(error)}


def graded(row: Mapping[str, Any], grader: Callable[[str], Grade] | None) -> dict[str, Any]:
    """The row with the grader's verdict on its `text`.

    A failed call has no score, and a reply with no valid answer scores 0.
    """
    if row["failed"] or grader is None:
        return {**row, "correct": None, "unparseable": False, "answer": None}
    try:
        verdict = grader(row["text"])
    except NoScore as error:  # Missing, unless it was cut off, which scores 0 whatever is said.
        verdict = Grade(True, math.nan, str(error))
    verdict = unless_cut_off(verdict, row["text"], row["truncated"])
    outcome = {"correct": float(verdict.score), "unparseable": not verdict.valid}
    return {**row, **outcome, "reason": verdict.reason, "answer": verdict.answer}


def as_replies(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows, with defaults for the flags and texts that some left out, as a failed one may."""
    flags = [name for name in (*FLAGS, FORCED, "opened") if name in rows]
    texts = [name for name in ("text", "question", "reason") if name in rows]
    filled = {name: rows[name].astype(float).fillna(0).astype(bool) for name in flags}
    return rows.assign(**filled, **{name: rows[name].fillna("") for name in texts})


def reply_warnings(replies: pd.DataFrame) -> list[str]:
    """A report's warnings on a table of replies: failures, floors, cut-offs and mixed engines."""
    warnings = []
    # Imported replies have no engine. No rerun mends them, and their token limit is unknown.
    are_imported = replies["engine"].isna().all() and not replies["failed"].all()
    if failed := int(replies["failed"].sum()):
        example = replies.loc[replies["failed"], "reason"].iloc[0]
        retry = "" if are_imported else ", and a rerun tries them again"
        warnings.append(f"{failed} calls failed{retry}. One said: {example}")
    scores = replies["correct"].astype(float) if "correct" in replies else None
    if scores is not None and scores.groupby(replies["arm"]).mean().max() <= _FLOOR:
        warnings.append("Accuracy is at the floor in every arm, so it can show no effect here.")
    if (truncated := replies["truncated"].mean()) > 0.5:
        cause = "" if are_imported else " by the token limit"
        warnings.append(f"{truncated:.0%} of replies were cut off{cause}.")
    warnings += forced_warnings(count_forced(replies), len(replies), "replies")
    if len(engines := sorted(set(replies["engine"].dropna()))) > 1:
        warnings.append(f"Replies came from {' and '.join(engines)}, whose arithmetic may differ.")
    return warnings
