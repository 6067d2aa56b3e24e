"""A judge's stage: every trace, every problem's complexity, and the controls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import pandas as pd

from sotlab.errors import CallFailed
from sotlab.judging.codebook import Codebook
from sotlab.judging.config import JudgeConfig
from sotlab.judging.controls import control_texts
from sotlab.judging.llm.judge import LlmJudge
from sotlab.judging.panel import seat
from sotlab.judging.vote import vote
from sotlab.runs.concurrency import together
from sotlab.runs.folder import Run
from sotlab.runs.stages import Cost, PerItem, Rows, Stage
from sotlab.studies.labels import KEYS, from_row, to_row

CHARS_PER_TOKEN = 4
_KINDS = ("labels", "controls", "complexity")


@dataclass(frozen=True)
class Workload:
    """Upper bounds, for a dry run."""

    problems: int
    traces: Sequence[tuple[int, int]]
    """How many there are of each length in characters."""


def tables_of(judge: str) -> tuple[str, ...]:
    return tuple(f"{kind}-{judge}" for kind in _KINDS)


def judge_stage(
    name: str,
    config: JudgeConfig,
    codebook: Codebook,
    run: Run,
    seed: int,
    load: Workload,
    most_problems: int | None = None,
) -> Stage:
    labels, controls, complexity = tables_of(name)
    seated = seat(config, codebook, run.journal, seed, run)

    def items() -> list[list[dict[str, Any]] | None]:
        """None stands for the controls."""
        problems: dict[str, list[dict[str, Any]]] = {}
        for row in _answered(run).to_dict("records"):
            problems.setdefault(row["problem"], []).append(row)
        return [None, *list(problems.values())[:most_problems]]

    async def judged(text: str) -> dict[str, Any]:
        return to_row(text, await seated.judge(text))

    async def rate(question: str) -> int | None:
        if not (isinstance(seated.judge, LlmJudge) and config.complexity and question):
            return None
        try:
            return await seated.judge.complexity(question)
        except CallFailed:
            return None

    async def work(traces: list[dict[str, Any]] | None) -> Rows:
        if traces is None:
            return {
                labels: [],
                controls: await together(map(judged, control_texts())),
                complexity: [],
            }
        jobs: list[Any] = [rate(traces[0]["question"]), *(judged(t["text"]) for t in traces)]
        rating, *rows = await together(jobs)
        return {
            labels: [_keys(trace) | row for trace, row in zip(traces, rows, strict=True)],
            controls: [],
            complexity: [{"problem": traces[0]["problem"], "complexity": rating}],
        }

    return Stage(
        f"judge-{name}",
        f"{config.description} labels the traces",
        PerItem(items, work),
        inputs=("traces",),
        outputs=tables_of(name),
        models=seated.models,
        cost=_cost(config, codebook, load),
        uses=(config,),
    )


def vote_stage(name: str, config: JudgeConfig, run: Run) -> Stage:
    labels, controls, complexity = tables_of(name)

    def voted(kind: str, texts: Iterable[str]) -> list[dict[str, Any]]:
        # Every judge's table is in the order of the same items.
        tables = [run.table(f"{kind}-{voter}").to_dict("records") for voter in config.voters]
        return [
            _keys(rows[0]) | to_row(text, vote(text, [from_row(row) for row in rows]))
            for text, *rows in zip(texts, *tables, strict=True)
        ]

    def count_votes() -> Rows:
        order = run.table(f"labels-{config.voters[0]}")[KEYS]
        ratings = pd.concat(run.table(f"complexity-{voter}") for voter in config.voters)
        return {
            labels: voted("labels", order.merge(_answered(run), on=KEYS, how="left")["text"]),
            controls: voted("controls", control_texts()),
            complexity: [
                {"problem": problem, "complexity": median(own.dropna()) if own.count() else None}
                for problem, own in ratings.groupby("problem", sort=False)["complexity"]
            ],
        }

    inputs = ("traces", *(table for voter in config.voters for table in tables_of(voter)))
    return Stage(f"judge-{name}", config.description, count_votes, tables_of(name), inputs)


def _answered(run: Run) -> pd.DataFrame:
    traces = run.table("traces")
    return traces.loc[~traces["failed"], [*KEYS, "question", "text"]]


def _keys(row: dict[str, Any]) -> dict[str, Any]:
    return {key: row[key] for key in KEYS if key in row}


def _cost(config: JudgeConfig, codebook: Codebook, load: Workload) -> Cost:
    if config.model is None:
        return Cost()
    windows = len(control_texts()) + sum(n * -(-size // config.window) for n, size in load.traces)
    per_window = len(codebook.only(config.instruments).instruments) + 2 * config.personas
    calls = windows * per_window + load.problems * config.complexity
    return Cost(calls, calls * config.sampling.max_tokens)
