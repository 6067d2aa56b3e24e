"""The traces: generated or imported, then graded."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import pandas as pd

from sotlab.errors import UserError, suggest
from sotlab.report.views import Grid
from sotlab.runs.concurrency import together
from sotlab.runs.folder import Run
from sotlab.runs.progress import track
from sotlab.runs.stages import Cost, PerItem, Rows, Stage
from sotlab.stats.contrasts import Arms, count_forced
from sotlab.studies.answering import ACCURACY, graded, reply_row, reply_warnings
from sotlab.studies.study import Analysis, Part
from sotlab.studies.traces.config import TracesConfig
from sotlab.studies.traces.importing import Imported, numbered
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.benchmarks.sampling import load_problems, most_problems
from sotlab.text.damage import damage_notice, is_degenerate, stops_short


def part(config: TracesConfig, run: Run, imported: list[Imported]) -> Part:
    _check_pairs(config, imported)

    def sample_problems() -> Rows:
        found = (load_problems(*named, config.seed) for named in config.problems.items())
        return {"problems": [asdict(problem) for own in found for problem in own]}

    def grade() -> Rows:
        problems = {problem.id: problem for problem in _problems(run)} if config.problems else {}
        replies = [row for name in tables for row in run.table(name).to_dict("records")]
        rows = [_graded(row, problems[row["problem"]]) for row in track(replies, "grading")]
        own = numbered([item.row() for item in track(imported, "grading imported traces")])
        return {"traces": [row | _damage(row["text"]) for row in rows + own]}

    generation = [_generation(config, run, name) for name in config.speakers]
    tables = tuple(stage.outputs[0] for stage in generation)
    sampling = f"problems are sampled from {', '.join(config.problems)}"
    stages = [
        *(
            [Stage("problems", sampling, sample_problems, ("problems",), uses=(config.problems,))]
            if generation
            else []
        ),
        *generation,
        Stage(
            "grade", "the traces are gathered, and their answers graded", grade, ("traces",), tables
        ),
    ]
    return Part(stages, lambda: [_analyse(config, run)])


def scored_traces(run: Run) -> pd.DataFrame:
    """As in the paper, keeping IFEval's rules is not accuracy."""
    traces = run.table("traces")
    if "loops" not in traces:  # Stored by a release that did not look.
        traces = traces.join(pd.DataFrame(map(_damage, traces["text"])))
    traces["correct"] = traces["correct"].astype(float).mask(traces["benchmark"] == "ifeval")
    return traces


def _damage(text: str) -> dict[str, bool]:
    return {"unfinished": stops_short(text), "loops": bool(text.strip()) and is_degenerate(text)}


def _check_pairs(config: TracesConfig, imported: list[Imported]) -> None:
    problems: dict[str, set[str]] = {name: {""} for name in config.speakers}
    for item in imported:
        if item.model in config.speakers:
            raise UserError(
                f"{item.trace.row.place}: {item.model!r} is also a speaker. Rename one."
            )
        problems.setdefault(item.model, set()).add(item.problem)
    for name, pair in config.pairs.items():
        for model in (model for model in (pair.reasoning, pair.instruct) if model not in problems):
            raise UserError(
                f"pairs.{name}: there is no model {model!r}. {suggest(model, problems)}"
            )
        if problems[pair.reasoning].isdisjoint(problems[pair.instruct]):
            raise UserError(
                f"pairs.{name}: {pair.reasoning} and {pair.instruct} share no problem. "
                "For imported traces, set problem_column to a field that both have."
            )


def _problems(run: Run) -> list[Problem]:
    return [Problem(**row) for row in run.table("problems").to_dict("records")]


def _generation(config: TracesConfig, run: Run, name: str) -> Stage:
    described, table = config.speakers[name], f"replies-{name}"
    speaker = described.speaker(run, config.sampling, config.seed)

    async def answer(problem: Problem) -> Rows:
        prompt, samples = described.prompt(problem.question), range(config.samples)
        rows = await together(reply_row(speaker, prompt, (problem.id, i)) for i in samples)
        keys = {"problem": problem.id, "model": name}
        return {table: [keys | {"sample": i} | row for i, row in enumerate(rows)]}

    calls = most_problems(config.problems) * config.samples
    return Stage(
        f"generate-{name}",
        f"{speaker.model.name} answers them",
        PerItem(lambda: _problems(run), answer),
        inputs=("problems",),
        outputs=(table,),
        models=(speaker.model,),
        cost=Cost(calls, calls * speaker.sampling.max_tokens),
    )


def _graded(row: dict[str, Any], problem: Problem) -> dict[str, Any]:
    asked = {"benchmark": problem.benchmark, "question": problem.question}
    return graded(row | asked | {"forced": row.get("forced", False)}, problem.grade)


def _damage_warnings(traces: pd.DataFrame) -> list[str]:
    notices = (
        damage_notice(
            str(model),
            len(rows),
            (rows["unfinished"] & ~rows["truncated"]).sum(),
            rows["loops"].sum(),
        )
        for model, rows in traces.groupby("model", sort=False)
    )
    return list(filter(None, notices))


def _analyse(config: TracesConfig, run: Run) -> Analysis:
    traces = scored_traces(run).assign(arm=lambda table: table["model"])
    scored = traces[
        traces["correct"].notna() | (traces["failed"] & (traces["benchmark"] != "ifeval"))
    ]
    arms = Arms(scored, "problem", "problem")
    rows = [
        [
            str(model),
            *(f"{n:,}" for n in (len(own), *own[["failed", "truncated", "unparseable"]].sum())),
            f"{count_forced(own):,}",
            f"{(own['unfinished'] & ~own['truncated']).sum():,}",
            f"{own['loops'].sum():,}",
            f"{own['correct'].mean():.0%} of {n:,}"
            if (n := own["correct"].count())
            else "no score",
        ]
        for model, own in traces.groupby("model", sort=False)
    ]
    sources = Counter(traces.drop_duplicates("problem")["benchmark"])
    columns = [
        "Model",
        "Traces",
        "Failed",
        "Cut off",
        "No valid answer",
        "Forced to answer",
        "Looks cut off",
        "Loops",
        "Accuracy",
    ]
    return Analysis(
        title="The traces",
        text=(
            f"{len(traces):,} traces on {sources.total():,} problems "
            f"({', '.join(f'{n:,} {name}' for name, n in sources.items())}). A trace that was cut "
            "off is judged as far as it goes, and is wrong unless it had marked its answer."
        ),
        findings=[
            arms.contrast(f"accuracy.{name}", ACCURACY, pair.reasoning, pair.instruct)
            for name, pair in config.pairs.items()
            if len(scored)
        ],
        views=[Grid(title="By model", columns=columns, rows=rows)],
        warnings=[*reply_warnings(traces), *_damage_warnings(traces)],
    )
