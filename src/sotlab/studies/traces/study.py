"""Do reasoning models converse with themselves?

A judge labels conversational behaviours in the traces of a model and of its control, on the same
problems. Prevalence is the share of traces that show a behaviour, and its difference is adjusted
for their length.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any

import pandas as pd

from sotlab import Analysis, Items, Plan, Problem, Reply, Speaker, Table, UserError, Verdicts
from sotlab.errors import suggest
from sotlab.judging.codebook import Codebook, load_codebook
from sotlab.judging.personality import DIVERSITIES
from sotlab.runs.progress import track
from sotlab.studies.traces.agreement import compare_judges
from sotlab.studies.traces.analysis import analyse_judge
from sotlab.studies.traces.config import PairConfig, TracesConfig
from sotlab.studies.traces.importing import Imported, numbered, read_imported
from sotlab.studies.traces.judged import Judged
from sotlab.studies.traces.overview import browse, overview
from sotlab.studies.traces.wording import add_wording
from sotlab.tasks.benchmarks.sampling import most_problems
from sotlab.text.damage import is_degenerate, stops_short
from sotlab.text.words import CHARS_PER_TOKEN

Config = TracesConfig
PAPER = (
    "Kim et al. (arXiv 2601.10825), known from second-hand accounts. Their judge was "
    "Gemini-2.5-Pro. With another judge or other problems, compare a finding's direction with "
    "theirs, and its size only roughly."
)


def study(config: Config, plan: Plan) -> None:
    """Gather the traces, have each judge label them, and compare each pair."""
    codebook = load_codebook(config.codebook)
    imported = read_imported(config.imported, config.most_imported, config.seed)
    if config.control:
        config = config.model_copy(update={"pairs": _against_control(config, imported)})
    _check_pairs(config, imported, codebook)
    traces = _gather(config, plan, imported)

    columns = [*plan.metric_names, "tokens"] if "tokens" in plan.outcomes else plan.metric_names
    of_traces = {
        outcome: [f"{outcome}.{pair}" for pair in config.pairs]
        for outcome in ("accuracy", "tokens", *plan.metric_names)
    }
    # The few come first in a list of the choices, and a metric wins over a label of its name.
    outcomes = of_traces | _label_outcomes(config, codebook) | of_traces
    plan.report(lambda: [overview(_scored(traces.read()), config.pairs, columns)], (), outcomes)

    # The paper's behaviours are left out of an experiment that asks only about other things.
    has_usual_judge = config.judges == Config.model_fields["judges"].default
    asks_of_others = plan.outcomes and set(plan.outcomes) <= of_traces.keys()
    if asks_of_others and has_usual_judge and config.codebook == "default" and not config.audit:
        plan.report(lambda: [browse(config, plan, traces.read(), {})])
    else:
        _add_judges(config, plan, traces, imported, outcomes)


def smoke(config: Config) -> dict[str, Any]:
    """The sizes of a smoke run."""
    one_each = {name: {"count": 1} for name in config.problems}
    return {"samples": 1, "problems": one_each, "most_imported": 6}


def _gather(config: Config, plan: Plan, imported: Sequence[Imported]) -> Table:
    """The table of all traces. Each speaker has a stage, so that one model is loaded at a time."""
    replies = []
    if config.problems:
        sample = plan.problems(config.problems)
        problems = plan.stage(
            "problems",
            lambda: list(map(asdict, sample.load())),
            about=f"problems are sampled from {', '.join(config.problems)}",
            rows=sample.most,
            downloads=sample.downloads,
        ).problems()
        replies = [_generate(config, plan, name, problems) for name in config.speakers]

    def gather() -> list[dict[str, Any]]:
        """the traces are gathered, and any imported answers graded"""
        rows = [row for table in replies for row in table.records()]
        rows += numbered([trace.row() for trace in track(imported, "grading imported traces")])
        return [row | _damage(row["text"]) for row in rows]

    return plan.stage("grade", gather, tables=["traces"], metrics=True)


def _generate(config: Config, plan: Plan, name: str, problems: Items) -> Table:
    described = config.speakers[name]
    speaker = plan.speaker(described, config.sampling)

    async def answer(speaker: Speaker, problem: Problem, sample: int) -> Reply:
        return await speaker.reply(described.prompt(problem.question), draw=(problem.id, sample))

    return plan.generate(
        f"generate-{name}",
        answer,
        problems,
        {name: speaker},
        samples=config.samples,
        reseed=False,
        columns=lambda problem, *_: {"benchmark": problem.benchmark},
        metrics=False,  # They are taken once, when imported traces have joined these.
        table=f"replies-{name}",
        about=f"{speaker.model.name} answers them",
    )


def _damage(text: str) -> dict[str, bool]:
    return {"unfinished": stops_short(text), "loops": bool(text.strip()) and is_degenerate(text)}


def _scored(traces: pd.DataFrame) -> pd.DataFrame:
    """The traces with `correct` as accuracy. As in the paper, keeping IFEval's rules is none."""
    if traces["failed"].all():
        raise UserError(f"All {len(traces):,} calls failed. One said: {traces['reason'].iloc[0]}")
    is_ifeval = traces["benchmark"] == "ifeval"
    return traces.assign(correct=traces["correct"].astype(float).mask(is_ifeval))


def _label_outcomes(config: Config, codebook: Codebook) -> dict[str, list[str]]:
    """A label stands for its prevalence by the first judge, and `rate_LABEL` for its rate."""
    name, judge = next(iter(config.judges.items()))
    outcomes = {}
    for label in codebook.only(judge.instruments).labels:
        outcomes[label] = [f"{name}.{pair}.prevalence.{label}" for pair in config.pairs]
        outcomes[f"rate_{label}"] = [f"{name}.{pair}.rate.{label}" for pair in config.pairs]
    if judge.model and judge.personas:
        outcomes["personas"] = [f"{name}.{pair}.personas" for pair in config.pairs]
    return outcomes


def _add_judges(
    config: Config,
    plan: Plan,
    traces: Table,
    imported: Sequence[Imported],
    outcomes: dict[str, list[str]],
) -> None:
    """Each judge's stage and sections, and then those that have all the judges."""
    problems = most_problems(config.problems)
    lengths = [
        (
            problems * config.samples,
            (speaker.sampling or config.sampling).max_tokens * CHARS_PER_TOKEN,
        )
        for speaker in config.speakers.values()
    ]
    lengths += [(1, len(trace.text)) for trace in imported]
    problems += len({trace.problem for trace in imported})
    # A metric may have the name of a judge's column, such as `words`.
    scored = traces.transformed(lambda rows: _scored(rows.drop(columns=plan.metric_names)))
    labelled: dict[str, Table] = {}
    verdicts: dict[str, Verdicts] = {}

    @cache
    def judged(name: str) -> Judged:
        return Judged.read(name, labelled[name], plan.table(f"complexity-{name}"))

    def analyse(name: str) -> list[Analysis]:
        return analyse_judge(judged(name), config.pairs, verdicts[name], name == first)

    def closing() -> list[Analysis]:
        judges = [judged(name) for name in config.judges]
        shown = {
            judge.title: replace(verdicts[judge.name], codebook=judge.codebook) for judge in judges
        }
        browsed = browse(config, plan, traces.read(), shown)
        if len(judges) == 1:
            return [browsed]
        return [compare_judges(judges, verdicts, config.pairs, traces), browsed]

    codebook, first = load_codebook(config.codebook), next(iter(config.judges))
    main = codebook.group("conversational") or codebook.labels
    planned = [f"{first}.{pair}.prevalence.{label}" for pair in config.pairs for label in main]
    add_wording(config, plan, codebook, planned)
    for name, judge in config.judges.items():
        labelled[name] = table = plan.judge(
            scored,
            judge,
            codebook=config.codebook,
            name=name,
            voters=[labelled[voter] for voter in judge.voters],
            lengths=lengths,
            rated_problems=problems,
        )
        assert table.verdicts
        verdicts[name] = table.verdicts
        plan.report(partial(analyse, name), planned, outcomes)
    plan.report(closing)


def _against_control(config: Config, imported: Sequence[Imported]) -> dict[str, PairConfig]:
    assert config.control
    arms = list(dict.fromkeys([*config.speakers, *(trace.model for trace in imported)]))
    if config.control not in arms or len(arms) < 2:
        raise UserError(
            f"control: {config.control!r} must be one of two or more models. "
            f"{suggest(config.control, arms)}"
        )
    others = (arm for arm in arms if arm != config.control)
    return {arm: PairConfig(arm=arm, control=config.control) for arm in others}


def _check_pairs(config: Config, imported: Sequence[Imported], codebook: Codebook) -> None:
    # All speakers answer the same problems, for which "" stands.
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
        for arm in pair.both:
            if arm not in problems:
                raise UserError(
                    f"pairs.{name}: there is no model {arm!r}. {suggest(arm, problems)}"
                )
        if problems[pair.arm].isdisjoint(problems[pair.control]):
            raise UserError(
                f"pairs.{name}: {pair.arm} and {pair.control} share no problem. "
                "For imported traces, set problem_column to a field that both have."
            )
