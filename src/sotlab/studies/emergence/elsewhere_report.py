"""What one run that was trained elsewhere shows, from its first steps to its last."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from sotlab.judging.codebook import Codebook
from sotlab.judging.judgement import judged_parts
from sotlab.plan.analysis import Analysis
from sotlab.plan.comparing import curve, levels
from sotlab.plan.labels import spoken
from sotlab.plan.penalties import DOUBT, doubts_in
from sotlab.plan.replies import ACCURACY, reply_warnings
from sotlab.plan.tables import Table
from sotlab.plan.transcripts import Marker, transcripts
from sotlab.report.transcripts import Viewer
from sotlab.stats.contrasts import Outcome
from sotlab.stats.finding import Finding
from sotlab.studies.emergence.logged_scores import LOGGED
from sotlab.studies.emergence.records import DOUBT_MEANS
from sotlab.text.trials import trial_spans
from sotlab.text.words import per_1000_words

ONE_SEED = "one training seed"
_NO_PROBLEMS = " The log has no prompts and no `problem_id`, so whole steps are resampled."
_COUNTED_HERE = {
    "failed_trials": ("Failed trials", False),
    "dialogue": ("Conversational behaviours outside trials", True),
    "doubt": ("Doubt", False),
}


def sections(name: str, labelled: Table) -> Iterator[Analysis]:
    verdicts, traces = labelled.verdicts, labelled.read()
    assert verdicts
    traces = _with_trials(traces[traces["base"] == name], verdicts.codebook)
    middles = traces.groupby("arm", sort=False)["step"].mean()
    first, last, arms = middles.index[0], middles.index[-1], verdicts.arms(traces)

    def change(outcome: Outcome) -> Finding:
        short = outcome.column.removeprefix(LOGGED)
        measure = outcome.column if short in traces else short
        found = arms.contrast(f"{name}.{measure}: last - first", outcome, last, first)
        return found.doubted(ONE_SEED)

    def section(title: str, text: str, outcomes: list[Outcome], **options: Any) -> Analysis:
        line = {name: [(step, arm) for arm, step in middles.items()]}
        curves = [curve(arms, outcome, "RL step", line) for outcome in outcomes]
        views: list[Any] = [
            *curves,
            levels(arms, outcomes, middles.index),
            *options.pop("views", []),
        ]
        return Analysis(f"{name}: {title}", text, list(map(change, outcomes)), views, **options)

    # A log's steps meet different problems, and checkpoints the same ones.
    problems = [set(traces["problem"][traces["arm"] == arm]) for arm in (first, last)]
    if 2 * len(problems[0] & problems[1]) < min(map(len, problems)):
        arms = arms.unpaired()
    is_unnamed = traces["problem"].is_unique and not traces["question"].any()
    if is_unnamed:  # The rollouts of a group are alike, and only their step holds them together.
        arms = replace(arms, cluster="step", unit="step")
    further = [column for column in traces if column.startswith(LOGGED)]
    scores = [ACCURACY, Outcome("reward", "Logged reward", None)]
    scores += [Outcome(key, f"Logged {key.removeprefix(LOGGED)}", None) for key in further]
    yield section(
        "learning",
        f"{len(traces):,} traces from one training seed. Each finding sets the last steps against "
        "the first. Its interval covers the choice of problems, and says nothing of another seed."
        + (_NO_PROBLEMS if is_unnamed else ""),
        [each for each in scores if traces[each.column].notna().any()]
        + [Outcome("words", "Words of reasoning", None)],
        warnings=reply_warnings(traces),
    )
    yield section(
        "failed trials and dialogue",
        "A failed trial is a line or sentence that works out a sum and says that it misses. A "
        "judge can take a list of those for questions or conflict, so dialogue is counted outside "
        "all trials. Doubt counts “wait” and other surprise markers. Labels come from "
        f"{verdicts.config.description}.",
        [
            o
            for key, (title, judged) in _COUNTED_HERE.items()
            for o in _per_trace_and_word(key, title, judged)
        ],
        views=[verdicts.grid],
        warnings=verdicts.warnings(traces),
    )
    seen = [label for label in verdicts.codebook.labels if traces[f"count_{label}"].sum() > 0]
    never = ", ".join(spoken(n).lower() for n in verdicts.codebook.labels if n not in seen)
    yield section(
        "each behaviour",
        "In all of the reasoning, trials included." + (f" Never seen: {never}." if never else ""),
        [each for label in seen for each in _per_trace_and_word(label, spoken(label), True)],
    )
    viewer = _rollouts(name, traces, labelled)
    yield Analysis(viewer.title, "Every trace, in order of step.", views=[viewer], folded=True)


def _per_trace_and_word(key: str, title: str, judged: bool) -> list[Outcome]:
    return [
        Outcome(f"count_{key}", f"{title} per trace", None, judged, f"rate_{key}"),
        Outcome(f"rate_{key}", f"{title} per 1,000 words", None, judged),
    ]


def _with_trials(traces: pd.DataFrame, codebook: Codebook) -> pd.DataFrame:
    conversational = set(codebook.group("conversational"))

    def counts(row: Any) -> dict[str, float]:
        if pd.isna(row.words):
            return {}
        trials = [found for part in judged_parts(row.text) for found in trial_spans(row.text, part)]
        outside = [
            label
            for start, end, label in zip(row.span_start, row.span_end, row.span_label, strict=True)
            if not any(first < end and start < last for (first, last), _ in trials)
        ]
        found = {"failed_trials": sum(missed for _, missed in trials)}
        found["doubt"] = len(doubts_in(row.text, anywhere=False))
        if pd.notna(getattr(row, "rate_group_conversational", None)):
            found["dialogue"] = sum(label in conversational for label in outside)
        return dict(found)

    found = pd.DataFrame(map(counts, traces.itertuples()), traces.index, list(_COUNTED_HERE), float)
    rates = found.apply(
        per_1000_words, words=traces["words"].astype(float).replace(0, float("nan"))
    )
    added = found.add_prefix("count_").join(rates.add_prefix("rate_"))
    return traces.join(added[added.columns.difference(traces.columns)])


def _rollouts(name: str, traces: pd.DataFrame, labelled: Table) -> Viewer:
    """The rollouts of one problem at one step stand side by side."""
    numbers = traces.groupby(["problem", "step"]).cumcount() + 1
    rewards = traces["reward"].map(lambda value: "" if pd.isna(value) else f", reward {value:.3g}")
    marker = Marker(
        {DOUBT: DOUBT_MEANS},
        lambda row: ((*span, DOUBT) for span in doubts_in(row["text"], anywhere=False)),
    )
    assert labelled.verdicts
    return transcripts(
        f"{name}: rollouts",
        traces.assign(stretch=traces["arm"], arm="rollout " + numbers.astype(str) + rewards),
        labelled.run.path,
        verdicts=labelled.verdicts,
        marker=None if DOUBT in labelled.verdicts.codebook.labels else marker,
        keys=["problem", "step"],
        facets=["stretch"],
    )
