"""Do reasoning models converse with themselves?

A judge labels conversational behaviours in the traces of a model and of its control, on the same
problems. Prevalence is the share of traces that show a behaviour, and its difference is adjusted
for their length.
"""

from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any

from sotlab.errors import UserError, suggest
from sotlab.judging.codebook import Codebook, load_codebook
from sotlab.judging.personality import DIVERSITIES
from sotlab.plan.analysis import Analysis
from sotlab.plan.judging import Verdicts, add_vote
from sotlab.plan.labels import KEYS
from sotlab.plan.metrics import metrics_of
from sotlab.plan.plan import Plan
from sotlab.plan.replies import graded, reply_row
from sotlab.plan.tables import Items, Table, problems_in
from sotlab.runs.concurrency import together
from sotlab.runs.progress import track
from sotlab.studies.traces.agreement import compare_judges
from sotlab.studies.traces.analysis import analyse_judge
from sotlab.studies.traces.browsing import browse
from sotlab.studies.traces.config import PairConfig, TracesConfig
from sotlab.studies.traces.importing import Imported, numbered, read_imported
from sotlab.studies.traces.measures import Judged, damage, overview
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.benchmarks.sampling import most_problems
from sotlab.text.words import CHARS_PER_TOKEN

Config = TracesConfig
PAPER = (
    "Kim et al. (arXiv 2601.10825), known from second-hand accounts. Their judge and problems "
    "differ from these, so compare the direction of a finding with theirs, and its size only "
    "roughly."
)


def study(config: Config, plan: Plan) -> None:
    codebook, metrics = load_codebook(config.codebook), metrics_of(plan)
    imported = read_imported(config.imported, config.most_imported, config.seed)
    if config.control:
        config = config.model_copy(update={"pairs": _against_control(config, imported)})
    _check_pairs(config, imported, codebook)
    traces = _gather(config, plan, imported)
    plan.report(lambda: [overview(config, plan, metrics)])

    problems = most_problems(config.problems)
    lengths = [
        (
            problems * config.samples,
            (speaker.sampling or config.sampling).max_tokens * CHARS_PER_TOKEN,
        )
        for speaker in config.speakers.values()
    ]
    lengths += [(1, len(item.text)) for item in imported]
    problems += len({item.problem for item in imported})
    verdicts: dict[str, Verdicts] = {}
    judged = cache(lambda name: Judged.read(plan, name, verdicts[name]))

    def analyse(name: str) -> list[Analysis]:
        return analyse_judge(judged(name), config.pairs, verdicts[name])

    def closing() -> list[Analysis]:
        judges = [judged(name) for name in config.judges]
        compared = [compare_judges(judges, config.pairs, plan)] if len(judges) > 1 else []
        return [*compared, browse(config, judges, plan)]

    first, main = next(iter(config.judges)), codebook.group("conversational") or codebook.labels
    planned = [f"{first}.{pair}.prevalence.{label}" for pair in config.pairs for label in main]
    for name, judge in config.judges.items():
        if judge.voters:
            voters = [verdicts[voter] for voter in judge.voters]
            verdicts[name] = add_vote(plan, traces, judge, name, voters)
        else:
            labelled = plan.judge(
                traces,
                judge,
                codebook=config.codebook,
                name=name,
                lengths=lengths,
                rated_problems=problems,
            )
            assert labelled.verdicts
            verdicts[name] = labelled.verdicts
        plan.report(partial(analyse, name), planned)
    plan.report(closing)


def smoke(config: Config) -> dict[str, Any]:
    one_each = {name: {"count": 1} for name in config.problems}
    return {"samples": 1, "problems": one_each, "most_imported": 6}


def _gather(config: Config, plan: Plan, imported: list[Imported]) -> Table:
    """Each speaker has a stage of its own, so that one model is loaded at a time."""
    replies = []
    if config.problems:
        sample = plan.problems(config.problems)
        about = f"problems are sampled from {', '.join(config.problems)}"
        table = plan.stage(
            "problems",
            lambda: list(map(asdict, sample.load())),
            about=about,
            rows=sample.most,
            downloads=sample.downloads,
        )
        problems = problems_in(table)
        replies = [_generate(config, plan, name, problems) for name in config.speakers]

    def grade() -> list[dict[str, Any]]:
        """the traces are gathered, and their answers graded"""
        by_id = {problem.id: problem for problem in problems.load()} if replies else {}
        generated = [row for table in replies for row in table.records()]
        rows = [_graded(row, by_id[row["problem"]]) for row in track(generated, "grading")]
        rows += numbered([item.row() for item in track(imported, "grading imported traces")])
        return [row | damage(row["text"]) for row in rows]

    return replace(plan.stage("grade", grade, tables=["traces"]), keys=tuple(KEYS))


def _generate(config: Config, plan: Plan, name: str, problems: Items) -> Table:
    described = config.speakers[name]
    speaker = plan.speaker(described, config.sampling)

    async def answer(problem: Problem) -> list[dict[str, Any]]:
        prompt, samples = described.prompt(problem.question), range(config.samples)
        rows = await together(reply_row(speaker, prompt, (problem.id, n)) for n in samples)
        return [
            {"problem": problem.id, "model": name, "sample": n} | row for n, row in enumerate(rows)
        ]

    return plan.stage(
        f"generate-{name}",
        answer,
        problems,
        speakers=[speaker],
        calls=config.samples,
        tables=[f"replies-{name}"],
        about=f"{speaker.model.name} answers them",
    )


def _graded(row: dict[str, Any], problem: Problem) -> dict[str, Any]:
    asked = {"benchmark": problem.benchmark, "question": problem.question}
    grader = problem.grade if problem.grader else None
    return graded(row | asked | {"forced": row.get("forced", False)}, grader)


def _against_control(config: TracesConfig, imported: list[Imported]) -> dict[str, PairConfig]:
    assert config.control
    models = list(dict.fromkeys([*config.speakers, *(item.model for item in imported)]))
    if config.control not in models or len(models) < 2:
        raise UserError(
            f"control: {config.control!r} must be one of two or more models. "
            f"{suggest(config.control, models)}"
        )
    others = (model for model in models if model != config.control)
    return {model: PairConfig(reasoning=model, instruct=config.control) for model in others}


def _check_pairs(config: Config, imported: list[Imported], codebook: Codebook) -> None:
    problems: dict[str, set[str]] = {name: {""} for name in config.speakers}
    for item in imported:
        if item.model in config.speakers:
            raise UserError(
                f"{item.trace.row.place}: {item.model!r} is also a speaker. Rename one."
            )
        problems.setdefault(item.model, set()).add(item.problem)
    known = [*codebook.labels, *DIVERSITIES]
    for name, pair in config.pairs.items():
        for key in pair.published:
            if key not in known:
                raise UserError(
                    f"pairs.{name}.published: unknown key {key!r}. {suggest(key, known)}"
                )
        for model in (pair.reasoning, pair.instruct):
            if model not in problems:
                raise UserError(
                    f"pairs.{name}: there is no model {model!r}. {suggest(model, problems)}"
                )
        if problems[pair.reasoning].isdisjoint(problems[pair.instruct]):
            raise UserError(
                f"pairs.{name}: {pair.reasoning} and {pair.instruct} share no problem. "
                "For imported traces, set problem_column to a field that both have."
            )
