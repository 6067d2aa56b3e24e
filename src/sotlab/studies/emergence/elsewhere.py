"""RL runs that were trained elsewhere: their logged rollouts, or their checkpoints' replies."""

from dataclasses import replace
from functools import partial
from typing import Any

from sotlab.engines.config import Sampling
from sotlab.engines.files import locate
from sotlab.engines.identity import model_options
from sotlab.errors import UserError
from sotlab.plan.labels import KEYS
from sotlab.plan.plan import Plan
from sotlab.plan.replies import graded, reply_row, user
from sotlab.plan.tables import Items, Table
from sotlab.runs.hashing import digest
from sotlab.studies.emergence import problems
from sotlab.studies.emergence.config import EmergenceConfig, ImportedRun
from sotlab.studies.emergence.rollout_logs import read_rollouts
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.training.forms import for_judges


def add_traces(config: EmergenceConfig, plan: Plan) -> Table:
    """A table of every run's traces, each with its `step` and its stretch of steps as `arm`."""
    logged = {name: read_rollouts(run) for name, run in config.imported.items() if run.rollouts}
    plan.checks += [partial(_check_distinct, name, run) for name, run in config.imported.items()]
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


def _check_distinct(name: str, run: ImportedRun) -> None:
    """One model at two steps would replay its calls, and show that training changed nothing."""
    steps: dict[str, int] = {}
    for step, model in run.checkpoints.items():
        is_remote = model.url or model.script
        weights = [model.url, model.script, model.name] if is_remote else locate(model).fingerprint
        first = steps.setdefault(digest([weights, model_options(model)]), step)
        if first != step:
            raise UserError(
                f"imported.{name}: the checkpoints {first} ({run.checkpoints[first].name}) and "
                f"{step} ({model.name}) are the same model. Give each step's weights."
            )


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
