"""RL runs that were trained elsewhere: their logged rollouts, or their checkpoints' replies."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from sotlab import (
    Analysis,
    Curve,
    Finding,
    Grid,
    Items,
    Outcome,
    Plan,
    Table,
    grade,
    reply_warnings,
    user,
)
from sotlab.engines.config import Sampling
from sotlab.engines.files import locate
from sotlab.engines.identity import model_options
from sotlab.engines.speaker import Speaker
from sotlab.errors import UserError
from sotlab.judging.codebook import Codebook
from sotlab.judging.doubts import DOUBT, doubts_in
from sotlab.judging.judgement import judged_parts
from sotlab.runs.hashing import digest
from sotlab.stats.contrasts import ACCURACY, spoken
from sotlab.studies.emergence import problems
from sotlab.studies.emergence.config import EmergenceConfig, ImportedRun
from sotlab.studies.emergence.logged_scores import LOGGED
from sotlab.studies.emergence.logs import read_rollouts
from sotlab.studies.emergence.rollouts import rollouts_section
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.text.trials import trial_spans
from sotlab.text.words import CHARS_PER_TOKEN, per_1000_words
from sotlab.training.forms import for_judges

_PLANNED = [
    f"*.{name}: last - first" for name in ("correct", "rate_dialogue", "rate_failed_trials")
]
_ONE_SEED = "one training seed"
_NO_PROBLEMS = " The log has no prompts and no `problem_id`, so whole steps are resampled."
_PICTURED = ("correct", "rate_dialogue")
_COUNTED_HERE = {
    "failed_trials": ("Failed trials", False),
    "dialogue": ("Conversational behaviours outside trials", True),
    DOUBT: ("Doubt", False),
}
"""Each behaviour that this study counts itself: its title, and whether it rests on the judge."""


def add_traces(config: EmergenceConfig, plan: Plan) -> tuple[Table, list[str]]:
    """A table of every run's traces, each with its `step` and its stretch of steps as `arm`.

    Also returns its columns for the further rewards that the logs have.
    """
    logged = {name: read_rollouts(run) for name, run in config.imported.items() if run.rollouts}
    for name, run in config.imported.items():
        plan.check(partial(_check_distinct, name, run))
    tested = {
        name: [_test(config, plan, name, step) for step in sorted(run.checkpoints)]
        for name, run in config.imported.items()
        if run.checkpoints
    }

    def gather() -> list[dict[str, Any]]:
        """the traces of each run are gathered by step"""
        replies = {
            name: [row for table in tables for row in table.records()]
            for name, tables in tested.items()
        }
        return [
            row | {"base": name, "model": f"{name}/{row['arm']}", "sample": number}
            for name, rows in (logged | replies).items()
            for number, row in enumerate(_in_stretches(name, rows, config.imported[name]))
        ]

    rows = [row for run in logged.values() for row in run]
    tables = [table for run in tested.values() for table in run]
    lengths = [table.most_tokens for table in tables]
    lengths += [len(row["text"]) // CHARS_PER_TOKEN for row in rows]
    traces = plan.stage(
        "gather",
        gather,
        tables=["traces"],
        keys=("problem", "model", "sample"),
        metrics=True,
        rows=len(rows) + sum(table.most_rows for table in tables),
        after=tables,
    )
    rewards = dict.fromkeys(column for row in rows for column in row if column.startswith(LOGGED))
    return replace(traces, most_tokens=max(lengths)), list(rewards)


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
    """Declare the test of one checkpoint. Each is a stage, so that one is loaded at a time."""
    settings = config.evaluation.model_dump(include={"temperature", "thinking_budget"})
    sampling = Sampling(max_tokens=config.rl.max_tokens, **settings)
    speaker = plan.speaker(config.imported[name].checkpoints[step], sampling)

    def held_out() -> list[Problem]:
        chosen = problems.held_out(config.task, config.seed)
        return [problems.instructed(problem, config) for problem in chosen]

    async def answer(speaker: Speaker, problem: Problem) -> dict[str, Any]:
        chat = problem.trl_prompt or [user(problem.question)]
        reply = await speaker.reply(
            problem.question if config.is_organism else chat, draw=problem.id
        )
        row = grade(problem, reply)
        return row | {"text": for_judges(row["text"]), "as_written": row["text"]}

    return plan.generate(
        f"test-{name}-{step}",
        answer,
        Items(held_out, config.task.test, problems.downloads(config.task, plan)),
        {f"step {step}": speaker},
        columns=lambda *_: {"step": step, "reward": None},
        metrics=False,  # They are added once all the traces are gathered.
        about=f"{speaker.model.name} answers the held-out problems",
    )


def _in_stretches(name: str, rows: list[dict[str, Any]], run: ImportedRun) -> list[dict[str, Any]]:
    """The rows in order of step. A log has few at any one, so neighbouring steps are one arm."""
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


def add_report(config: EmergenceConfig, plan: Plan, labelled: Table, rewards: list[str]) -> None:
    """Declare the sections about each run, and which of their findings are planned."""
    behaviours = [*_COUNTED_HERE, *labelled.labels]
    names = ["correct", "reward", "words", *plan.metric_names]
    names += [f"{kind}_{name}" for name in behaviours for kind in ("count", "rate")]
    # A logged reward goes by its name in the log, unless the table has that name already.
    in_log = {column: column.removeprefix(LOGGED) for column in rewards}
    names += [column if name in names else name for column, name in in_log.items()]
    # A behaviour's bare name stands for its rate.
    measures = {name: f"rate_{name}" for name in behaviours} | {name: name for name in names}
    measures["accuracy"] = "correct"
    outcomes = {name: [f"*.{measure}: last - first"] for name, measure in measures.items()}

    def analyse() -> Iterator[Analysis]:
        asked = {measures[name] for name in plan.outcomes}
        pictured = _PICTURED if len(config.imported) <= 2 else ()
        for name in config.imported:
            yield from _sections(name, plan, labelled, asked, pictured)

    plan.report(analyse, _PLANNED, outcomes)


def _sections(
    name: str, plan: Plan, labelled: Table, asked: set[str], pictured: Sequence[str]
) -> Iterator[Analysis]:
    """What one run shows, from its first steps to its last: the `asked` measures, or else all."""
    verdicts, traces = labelled.verdicts, labelled.read()
    assert verdicts
    traces = _with_trials(traces[traces["base"] == name], verdicts.codebook)
    middles = traces.groupby("arm", sort=False)["step"].mean()
    first, last, arms = middles.index[0], middles.index[-1], labelled.arms(traces)
    # A log's steps meet different problems, and checkpoints the same ones.
    early, late = (set(traces["problem"][traces["arm"] == arm]) for arm in (first, last))
    if 2 * len(early & late) < min(len(early), len(late)):
        arms = arms.unpaired()
    is_unnamed = traces["problem"].is_unique and not traces["question"].any()
    if is_unnamed:  # The rollouts of a group are alike, and only their step holds them together.
        arms = replace(arms, cluster="step", unit="step")

    def measure(outcome: Outcome) -> str:
        """A logged reward goes by its name in the log, unless a column has that name."""
        short = outcome.column.removeprefix(LOGGED)
        return outcome.column if short in traces else short

    def change(outcome: Outcome) -> Finding:
        finding = arms.contrast(f"{name}.{measure(outcome)}: last - first", outcome, last, first)
        return finding.doubted(_ONE_SEED)

    def section(title: str, text: str, outcomes: list[Outcome], warnings: list[str]) -> Analysis:
        line = {name: {step: arm for arm, step in middles.items()}}
        views: list[Any] = [
            Curve.of(arms, outcome, line, "RL step", lead=outcome.column in pictured)
            for outcome in outcomes
        ]
        views.append(Grid.of(arms, outcomes, middles.index))
        return Analysis(f"{name}: {title}", text, list(map(change, outcomes)), views, warnings)

    scores = [ACCURACY, Outcome("reward", "Logged reward", None)]
    scores += [
        Outcome(column, f"Logged {column.removeprefix(LOGGED)}", None)
        for column in traces
        if column.startswith(LOGGED)
    ]
    scores = [outcome for outcome in scores if traces[outcome.column].notna().any()]
    scores += [Outcome.of(traces, metric) for metric in plan.metric_names]
    scores.append(Outcome("words", "Words of reasoning", None))
    counted = [
        outcome
        for behaviour, (title, is_judged) in _COUNTED_HERE.items()
        for outcome in _per_trace_and_word(behaviour, title, is_judged)
    ]
    by_label = {
        label: _per_trace_and_word(label, spoken(label), True)
        for label in labelled.labels
        if label not in _COUNTED_HERE
    }
    method = (
        f"{len(traces):,} traces from one training seed. Each finding sets the last steps against "
        f"the first. Its interval covers the choice of {arms.unit}s, and says nothing of another "
        "seed."
    )
    if is_unnamed:
        method += _NO_PROBLEMS
    if asked:
        known = [*scores, *counted, *(outcome for pair in by_label.values() for outcome in pair)]
        outcomes = [outcome for outcome in known if {outcome.column, measure(outcome)} & asked]
        warnings = reply_warnings(traces)
        if any(outcome.judged for outcome in outcomes):
            warnings += verdicts.warnings(traces)
        yield section("learning", method, outcomes, warnings)
    else:
        yield section("learning", method, scores, reply_warnings(traces))
        text = (
            "A failed trial is a line or sentence that works out a sum and says that it misses. A "
            "judge can take a list of those for questions or conflict, so dialogue is counted "
            f"outside all trials. Labels come from {verdicts.config.description}."
        )
        if DOUBT not in labelled.labels:
            text += " Doubt counts “wait” and other surprise markers."
        trials = section("failed trials and dialogue", text, counted, verdicts.warnings(traces))
        yield replace(trials, views=[*trials.views, verdicts.grid])
        seen = [label for label in by_label if traces[f"count_{label}"].sum() > 0]
        text = "In all of the reasoning, trials included."
        if never := [spoken(label).lower() for label in by_label if label not in seen]:
            text += f" Never seen: {', '.join(never)}."
        outcomes = [outcome for label in seen for outcome in by_label[label]]
        yield section("each behaviour", text, outcomes, [])
    yield rollouts_section(name, traces, plan, labelled)


def _per_trace_and_word(behaviour: str, title: str, is_judged: bool) -> list[Outcome]:
    count, rate = f"count_{behaviour}", f"rate_{behaviour}"
    return [
        Outcome(count, f"{title} per trace", None, is_judged, rate),
        Outcome(rate, f"{title} per 1,000 words", None, is_judged),
    ]


def _with_trials(traces: pd.DataFrame, codebook: Codebook) -> pd.DataFrame:
    """The traces, with a count and a rate of each behaviour that this study counts itself."""
    conversational = set(codebook.group("conversational"))

    def count(row: Any) -> dict[str, int]:
        if pd.isna(row.words):  # It was not judged.
            return {}
        trials = [trial for part in judged_parts(row.text) for trial in trial_spans(row.text, part)]
        outside = [
            label
            for start, end, label in zip(row.span_start, row.span_end, row.span_label, strict=True)
            if not any(first < end and start < last for (first, last), _ in trials)
        ]
        counts = {"failed_trials": sum(missed for _, missed in trials)}
        counts[DOUBT] = len(doubts_in(row.text, anywhere=False))
        if pd.notna(getattr(row, "rate_group_conversational", None)):
            counts["dialogue"] = sum(label in conversational for label in outside)
        return counts

    counts = pd.DataFrame(map(count, traces.itertuples()), traces.index, list(_COUNTED_HERE), float)
    words = traces["words"].astype(float).replace(0, float("nan"))
    rates = counts.apply(per_1000_words, words=words)
    added = counts.add_prefix("count_").join(rates.add_prefix("rate_"))
    # A label of the same name in the user's codebook stands.
    return traces.join(added[added.columns.difference(traces.columns)])
