"""What a policy's folder holds, as rows of a run's tables."""

import json
import math

from sotlab.engines.calls import Prompt, user_turn
from sotlab.plan.training_runs import TrainingRun, TrainingRuns
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.training.forms import for_judges
from sotlab.training.policy import Policy, Record

_STORED_UNDER_THEIR_NAMES = ("reward", "correct", "unparseable")
"""Of the numbers in a protocol's row. Any other gets a column `episode_NAME`."""


def trace_rows(runs: TrainingRuns, run: TrainingRun, policy: Policy) -> list[Record]:
    """Its held-out episodes at each tested step. A steered arm has them steered too."""
    problems = {problem.id: problem for problem in runs.test_problems}
    rows = []
    for steered in (False, True) if runs.arms[run.arm].steering else (False,):
        for step in runs.tested_steps:
            for record in policy.traces(step, steered):
                keys = {"problem": record["id"], "sample": 0, "step": step, "steered": steered}
                problem = problems[record["id"]]
                chat = json.dumps(_prompt(problem, record, runs.raw), ensure_ascii=False)
                asked = {"question": problem.question, "chat": chat}
                rows.append(run.columns | keys | asked | _reply_columns(record))
    return rows


def policy_row(runs: TrainingRuns, run: TrainingRun, policy: Policy) -> Record:
    """Where it is stored, and which of its checkpoints were kept."""
    # The first group of each tested step is copied, so that the run can show it by itself.
    shown_steps = sorted({1, *runs.tested_steps[1:]})
    first_groups = [policy.rollouts(step)[: runs.rl.rollouts] for step in shown_steps]
    stored = {"folder": str(policy.path), "steps": policy.checkpoints()}
    return run.columns | stored | {"rollouts": json.dumps(first_groups)}


def _prompt(problem: Problem, record: Record, is_raw: bool) -> Prompt:
    """What an episode's response answered: in a protocol, the last call that has its text."""
    if calls := record.get("calls"):
        same_text = [call for call in calls if call["text"] == record["response"]]
        return (same_text or calls)[-1]["prompt"]
    return problem.trl_prompt or (problem.question if is_raw else user_turn(problem.question))


def _reply_columns(record: Record) -> Record:
    """A held-out episode as the columns that every table of replies has, and a few more."""
    failed = record.get("failed", False)
    columns = {
        "text": "" if failed else for_judges(record["response"]),
        "as_written": "" if failed else record["response"],
        "tokens": None if failed else record.get("tokens", len(record["token_ids"])),
        "correct": None if record["correct"] is None else float(record["correct"]),
        "reward": record.get("reward"),
        "failed": failed,
        "forced": record.get("forced", False),
        "unparseable": not record["valid"],
        **{key: record[key] for key in ("formatted", "truncated", "reason", "engine")},
    }
    for name, readings in record.get("probes", {}).items():
        columns |= {f"probe_{name}_{reader}": value for reader, value in readings.items()}
    for name, value in record.get("row", {}).items():
        is_number = isinstance(value, int | float) and math.isfinite(value)
        if is_number and name not in _STORED_UNDER_THEIR_NAMES:
            columns[f"episode_{name}"] = float(value)
    if "calls" in record:
        columns["calls"] = json.dumps(record["calls"], ensure_ascii=False)
    return columns
