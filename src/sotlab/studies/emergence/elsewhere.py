"""RL runs that were trained elsewhere: their logged rollouts, or their checkpoints' replies."""

import math
import re
from dataclasses import replace
from functools import partial
from typing import Any

from sotlab.engines.config import Sampling
from sotlab.errors import UserError
from sotlab.plan.labels import KEYS
from sotlab.plan.plan import Plan
from sotlab.plan.replies import graded, reply_row, user
from sotlab.plan.tables import Items, Table
from sotlab.runs.hashing import digest
from sotlab.studies.emergence import problems
from sotlab.studies.emergence.config import EmergenceConfig, ImportedRun
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.graders import check_task, grade
from sotlab.text.reasoning import CLOSE, OPEN, closes_unopened
from sotlab.text.rows import Row, decode_cell
from sotlab.text.traces import Columns, Trace, first_value, read_traces
from sotlab.training.forms import for_judges

_STEP_FIELDS = ("step", "global_step", "global_steps")
_SCORE_FIELDS = ("correct", "acc", "accuracy", "accuracy_reward")
_REWARD_FIELDS = ("reward", "score")
_PUZZLE_FIELDS = ("nums", "numbers", "target")


def add_traces(config: EmergenceConfig, plan: Plan) -> Table:
    """A table of every run's traces, each with its `step` and its stretch of steps as `arm`."""
    logged = {name: _read(run) for name, run in config.imported.items() if run.rollouts}
    tested = {
        name: [_test(config, plan, name, step) for step in sorted(run.checkpoints)]
        for name, run in config.imported.items()
        if run.checkpoints
    }

    def gather() -> list[dict[str, Any]]:
        """the traces of each run are gathered by step"""
        replies = {
            name: [row for t in tables for row in t.records()] for name, tables in tested.items()
        }
        return [
            row | {"base": name, "model": f"{name}/{row['arm']}", "sample": number}
            for name, rows in (logged | replies).items()
            for number, row in enumerate(_in_stretches(name, rows, config.imported[name]))
        ]

    rows = [row for run in logged.values() for row in run]
    tables = [table for run in tested.values() for table in run]
    most_tokens = max([*(t.most_tokens for t in tables), *(len(row["text"]) // 4 for row in rows)])
    return replace(
        plan.stage("gather", gather, tables=["traces"], after=tables),
        most_rows=len(rows) + sum(table.most_rows for table in tables),
        most_tokens=most_tokens,
        keys=tuple(KEYS),
    )


def _read(run: ImportedRun) -> list[dict[str, Any]]:
    assert run.rollouts
    if run.grader:
        check_task(run.grader)
    return [_row(trace, run) for trace in read_traces(run.rollouts, Columns(run.text_column))]


def _row(trace: Trace, run: ImportedRun) -> dict[str, Any]:
    fields, place = trace.row.fields, trace.row.place
    text = OPEN + trace.text if closes_unopened(trace.text) else trace.text
    puzzle = {name: fields[name] for name in _PUZZLE_FIELDS if name in fields}
    question = trace.question or (str(puzzle) if puzzle else "")
    row = {"text": text, "failed": bool(trace.failure), "reason": trace.failure or ""}
    is_cut = trace.cut_off or (OPEN in text and CLOSE not in text)
    row |= {"truncated": bool(is_cut), "engine": None, "question": question}
    # verl keeps the ground truth under `gts`.
    truth = decode_cell(fields.get("gts"))
    instance = (truth if isinstance(truth, dict) else {"answer": fields.get("gts")}) | fields
    instance.setdefault("nums", instance.get("numbers"))
    row = graded(row, partial(grade, run.grader, Row(instance, place)) if run.grader else None)
    if not run.grader:
        row["correct"] = _number(trace.row, run.correct_column, _SCORE_FIELDS)
        if row["correct"] not in (None, 0, 1):
            raise UserError(f"{place}: its score is {row['correct']}. Give 1 or 0, or a `grader`.")
    return row | {
        "problem": digest(question or place)[:12],
        "step": _step(trace.row),
        "text": for_judges(text),
        "reward": _number(trace.row, run.reward_column, _REWARD_FIELDS),
    }


def _number(row: Row, column: str | None, usual: tuple[str, ...]) -> float | None:
    value = decode_cell(first_value(row, column, usual))
    if not isinstance(value, int | float | None) or value in (math.inf, -math.inf):
        raise UserError(f"{row.place}: {column or usual[0]} is {value!r:.40}. Give a number.")
    return None if value is None else float(value)


def _step(row: Row) -> int:
    """From the row, or else from its file's name, as in verl's `120.jsonl`."""
    if (given := first_value(row, None, _STEP_FIELDS)) is not None:
        return row.whole("step", given)
    if named := re.fullmatch(r"(?:step[-_]|completions_)?(\d+)", row.origin):
        return int(named[1])
    raise UserError(f"{row.place}: no step. Add a `step` field, or name the file after its step.")


def _test(config: EmergenceConfig, plan: Plan, name: str, step: int) -> Table:
    """Each checkpoint has a stage of its own, so that one is loaded at a time."""
    settings = config.evaluation.model_dump(include={"temperature", "thinking_budget"})
    sampling = Sampling(max_tokens=config.rl.max_tokens, **settings)
    speaker = plan.speaker(config.imported[name].checkpoints[step], sampling)

    def held_out() -> list[Problem]:
        return [problems.instructed(p, config) for p in problems.held_out(config.task, config.seed)]

    async def answer(problem: Problem) -> dict[str, Any]:
        prompt = problem.trl_prompt or [user(problem.question)]
        row = await reply_row(
            speaker, problem.question if config.is_organism else prompt, problem.id
        )
        row = graded(row, problem.grade if problem.grader else None)
        asked = {"problem": problem.id, "question": problem.question, "step": step, "reward": None}
        return row | asked | {"text": for_judges(row["text"])}

    return plan.stage(
        f"test-{name}-{step}",
        answer,
        Items(held_out, config.task.test, tuple(problems.downloads(config.task))),
        speakers=[speaker],
        about=f"{speaker.model.name} answers the held-out problems",
    )


def _in_stretches(name: str, rows: list[dict[str, Any]], run: ImportedRun) -> list[dict[str, Any]]:
    """In order of step. A log has few rollouts at any one, so neighbouring steps are pooled."""
    steps = sorted({row["step"] for row in rows})
    if len(steps) < 2:
        raise UserError(f"imported.{name} has only step {steps[0]}. A change needs two or more.")
    count = len(steps) if run.checkpoints else min(run.stretches, len(steps))
    arms: dict[int, str] = {}
    for stretch in range(count):
        inside = steps[stretch * len(steps) // count : (stretch + 1) * len(steps) // count]
        title = f"steps {inside[0]} to {inside[-1]}" if inside[1:] else f"step {inside[0]}"
        arms |= dict.fromkeys(inside, title)
    return [row | {"arm": arms[row["step"]]} for row in sorted(rows, key=lambda row: row["step"])]
