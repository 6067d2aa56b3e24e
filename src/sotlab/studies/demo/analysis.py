"""The demo's report."""

import re
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from sotlab.features.doses import Direction
from sotlab.judging.codebook import Codebook
from sotlab.judging.config import CUES_DESCRIPTION
from sotlab.judging.controls import check_controls, control_texts
from sotlab.judging.cues import CuesJudge
from sotlab.plan.analysis import Analysis
from sotlab.plan.controls import control_grid, control_warnings, controls_caveat
from sotlab.plan.features.lab import FeatureLab
from sotlab.plan.features.outcomes import (
    MARKER_OUTCOMES,
    UNSTEERED,
    dose_grid,
    dose_response,
    target_highlights,
    with_markers,
)
from sotlab.plan.replies import ACCURACY, reply_warnings, transcripts
from sotlab.report.views import Curve, Grid, Highlight, Series
from sotlab.stats.contrasts import RATE, Arms, Outcome
from sotlab.stats.finding import Finding
from sotlab.studies.demo.config import DemoConfig, OrganismConfig
from sotlab.text.words import per_1000_words
from sotlab.training import searches

PLAIN, DISCUSSION = "plain prompt", "discussion prompt"
_PUBLISHED_GAIN = 0.277  # Kim et al.: 27.1% to 54.8%, on DeepSeek-R1-Distill-Llama-8B.
_OUTCOMES = MARKER_OUTCOMES | {"accuracy": ACCURACY}
BEFORE, AFTER = "before RL", "after RL"
_DOUBT = re.compile(rf"\b{searches.DOUBT}\b")


def discussion(config: DemoConfig, replies: pd.DataFrame, codebook: Codebook) -> Analysis:
    talk, thought = codebook.group("conversational"), codebook.group("cognitive")
    found = pd.Series([sum(n[label] for label in talk) for n in replies["counts"]])
    replies["conversational"] = found > 0
    replies["rate"] = per_1000_words(found, replies["words"].replace(0, np.nan))
    replies["several_voices"] = replies["voices"].astype(float) > 1
    controls = check_controls(list(map(CuesJudge(codebook), control_texts())), finds_personas=False)
    arms = Arms(replies, "problem", "puzzle", controls_caveat(controls))
    outcomes = {
        "accuracy": ACCURACY,
        "conversational": Outcome(
            "conversational",
            "Any conversational behaviour (lexical proxy)",
            judged=True,
            rate="rate",
        ),
        "several_voices": Outcome("several_voices", "Several named speakers"),
    }
    answered = replies[~replies["failed"]]
    by_arm = [answered[answered["arm"] == arm] for arm in (PLAIN, DISCUSSION)]
    shown = talk + thought or list(codebook.labels)
    counts = Grid(
        title="Sentences with each behaviour (lexical proxy)",
        columns=["Behaviour", "Meaning", PLAIN, DISCUSSION],
        rows=[
            [label, codebook.labels[label].definition, *(_count(rows, label) for rows in by_arm)]
            for label in shown
        ],
    )
    return Analysis(
        title="Prompted discussion",
        text=(
            f"{config.model.name} answers each puzzle once plainly, and once asked to think as a "
            f"conversation of two. An exact grader scores the answers. Behaviours come from "
            f"{CUES_DESCRIPTION}. Levels are shares of replies."
        ),
        findings=[
            arms.contrast(f"discussion.{name}", outcome, DISCUSSION, PLAIN)
            for name, outcome in outcomes.items()
        ],
        views=[
            counts,
            control_grid(controls),
            transcripts(
                replies, lambda row: (Highlight(**s) for s in row.spans if s["label"] in shown)
            ),
        ],
        warnings=[*reply_warnings(replies), *control_warnings(controls)],
    )


def _count(rows: Any, label: str) -> str:
    traces = [(row.counts[label], row.words) for row in rows.itertuples() if row.words]
    if not traces:
        return "no text"
    rate = fmean(per_1000_words(*trace) for trace in traces)
    return f"{sum(count for count, _ in traces)} ({rate:.1f} per 1,000 words)"


def arm_name(direction: str, dose: float) -> str:
    return f"{direction} at {dose:g}" if dose else UNSTEERED


def steering(config: DemoConfig, lab: FeatureLab, feature: Direction) -> Analysis:
    doses = {dose: feature.raw(dose, config.steering.unit) for dose in config.steering.doses}
    replies = with_markers(lab.plan.read("steered"), lab.target)
    arms = Arms(replies, "problem", "puzzle")

    every = sorted([0.0, *doses])
    series = {
        kind: {dose: arm_name(kind, dose) for dose in every} for kind in ("feature", "random")
    }
    plotted = [_OUTCOMES[name] for name in ("marker_rate", "degenerate_rate", "accuracy")]
    return Analysis(
        title="Steering",
        text=(
            f"The feature is added on {config.steering.tokens} tokens, on puzzles that played no "
            "part in choosing it. Its control is a random direction of equal norm, new for each "
            "puzzle, with the same sampling seed. Levels are shares of replies. A degenerate "
            "one is empty or loops. The published "
            "gain is Kim et al.'s, for another feature and dose on an 8B reasoning model."
        ),
        findings=[finding for dose in doses for finding in _findings(arms, dose, max(doses))],
        views=[
            *(
                dose_response(arms, outcome, series, f"dose ({config.steering.unit})")
                for outcome in plotted
            ),
            dose_grid(feature, {f"{dose:g}": raw for dose, raw in doses.items()}),
            transcripts(replies, target_highlights(lab.target)),
        ],
        warnings=reply_warnings(replies),
    )


def _findings(arms: Arms, dose: float, largest: float) -> list[Finding]:
    steered, control = arm_name("feature", dose), arm_name("random", dose)
    against_random = [
        arms.contrast(f"steering.{name}@{dose:g}", outcome, steered, control)
        for name, outcome in _OUTCOMES.items()
    ]
    published = _PUBLISHED_GAIN if dose == largest > 0 else None
    name = f"steering.accuracy_gain@{dose:g}"
    return [*against_random, arms.contrast(name, ACCURACY, steered, UNSTEERED, published)]


def reinforcement(organism: OrganismConfig, replies: pd.DataFrame, steps: pd.DataFrame) -> Analysis:
    replies["doubts"] = [len(_DOUBT.findall(text)) for text in replies["text"]]
    arms = Arms(replies, "numbers", "number set")
    doubt = Outcome("doubts", "Doubt (“wait” per trace)", bounds=None)

    def curve(title: str, column: str, **options: Any) -> Curve:
        series = Series(name=title, x=steps["step"].tolist(), y=steps[column].tolist())
        return Curve(title=title, x_label="GRPO step", series=[series], **options)

    def highlights(row: Any) -> list[Highlight]:
        found = _DOUBT.finditer(row.text)
        return [Highlight(start=m.start(), end=m.end(), label="doubt") for m in found]

    return Analysis(
        title="Reward-only RL",
        text=(
            "The organism is a tiny Llama, pretrained on synthetic searches in which a failed try "
            f"is followed by “wait” and another try {organism.pretraining.doubt:.0%} of the time. "
            f"{organism.grpo.steps} steps of GRPO then reward only a correct answer. It is tested "
            "on sets of numbers that it never saw, in any order."
        ),
        findings=[
            arms.contrast("rl.accuracy", ACCURACY, AFTER, BEFORE),
            arms.contrast("rl.doubt", doubt, AFTER, BEFORE),
        ],
        views=[
            curve("Accuracy of training rollouts", "reward", y_range=RATE),
            curve("Tokens per training rollout", "completions/mean_length"),
            transcripts(replies, highlights, by="draw"),
        ],
        warnings=[
            "The organism calibrates the instrument, and is no evidence about large models. This "
            "is one training seed, so the intervals cover puzzles and not seeds.",
            *reply_warnings(replies),
        ],
    )
