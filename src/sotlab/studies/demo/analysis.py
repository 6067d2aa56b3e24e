"""The demo's report."""

import re
from dataclasses import replace
from typing import Any

import pandas as pd

from sotlab.plan.analysis import Analysis
from sotlab.plan.features import pages
from sotlab.plan.features.outcomes import MARKER_OUTCOMES, UNSTEERED, dose_grid
from sotlab.plan.replies import ACCURACY, reply_warnings
from sotlab.plan.transcripts import Marker, transcripts
from sotlab.report.views import Curve, Series
from sotlab.stats.contrasts import RATE, Arms, Outcome
from sotlab.studies.demo.config import OrganismConfig
from sotlab.studies.steering.analysis import ORGANISM_WARNING, curves, never_opened
from sotlab.studies.steering.arms import FEATURE, RANDOM, Design, arm_name
from sotlab.studies.steering.choice_report import choice
from sotlab.studies.steering.results import Results
from sotlab.training import searches

_FLOOR = 0.15
# The report's first screen lists these beside the model's findings.
_ORGANISM_ACCURACY = replace(ACCURACY, label="The organism's accuracy")
_DOUBTS = Outcome("doubts", "The organism's doubt (“wait” per trace)", bounds=None)
BEFORE, AFTER = "before RL", "after RL"
_DOUBT = re.compile(rf"\b{searches.DOUBT}\b")


def search(design: Design) -> list[Analysis]:
    return [
        pages.search_summary(design.setting.lab),
        replace(choice(design, {}), folded=True),
        pages.feature_page(design.chosen, folded=True),
    ]


def steering(results: Results) -> Analysis:
    design = results.design
    talk = Outcome(
        "rate_group_conversational", "Conversational behaviours per 1,000 words", None, True
    )
    outcomes = MARKER_OUTCOMES | (
        {"conversational": talk} if talk.column in results.replies else {}
    )
    if not _at_the_floor(results.replies):
        outcomes |= {"accuracy": ACCURACY}
    findings = [
        results.arms.contrast(
            f"steering.{name}@{dose.split()[0]}",
            outcome,
            arm_name(FEATURE, dose),
            arm_name(RANDOM, dose),
        )
        for dose in design.doses
        for name, outcome in outcomes.items()
    ]
    return Analysis(
        title="Steering",
        text=(
            f"{pages.feature_name(design.chosen).capitalize()} is added at {design.gate_name}, on "
            "puzzles that played no part in choosing it. Its control is a random direction of "
            "equal norm at the same places, new for each puzzle. A degenerate reply is empty, "
            f"loops, or is far less likely than sound text. {_as_far_as_read(results.replies)} "
            + " ".join(never_opened(results))
        ),
        findings=findings,
        views=[
            results.viewer("Steered replies", results.main_arm, results.random_arm, UNSTEERED),
            *curves(results, ["fluent_marker_rate", "degenerate_rate"]),
            dose_grid(design.feature, design.doses),
        ],
        warnings=_warnings(results.replies),
    )


def calibration(results: Results) -> list[Analysis]:
    design, arm, random = results.design, results.main_arm, results.random_arm
    assert design.config.organism
    arms, lab = replace(results.arms, replies=_with_doubts(results.replies)), design.setting.lab
    doubt = design.config.organism.pretraining.doubt
    steered = Analysis(
        title="Steering the organism",
        text=(
            "The organism is a tiny Llama, pretrained on searches in which a failed try is "
            f"followed by “wait” and another try {doubt:.0%} of the time. An SAE learns from its "
            "replies, and a search finds "
            f"{pages.feature_name(design.chosen)}, which is added at {design.gate_name}. It is "
            f"tested on sets of numbers that it never saw. {ORGANISM_WARNING}"
        ),
        findings=[
            arms.contrast("organism.accuracy", _ORGANISM_ACCURACY, arm, random),
            arms.contrast("organism.doubt", _DOUBTS, arm, random),
        ],
        views=[results.viewer("The organism, steered", arm, random, UNSTEERED)],
        warnings=reply_warnings(results.replies),
    )
    details = [pages.search_summary(lab), choice(design, {})]
    return [
        steered,
        *(replace(own, title=f"{own.title}, in the organism", folded=True) for own in details),
    ]


def _with_doubts(replies: pd.DataFrame) -> pd.DataFrame:
    return replies.assign(doubts=[len(_DOUBT.findall(text)) for text in replies["text"]])


def _at_the_floor(replies: pd.DataFrame) -> bool:
    """Also where nothing is scored."""
    return not replies["correct"].astype(float).groupby(replies["arm"]).mean().max() > _FLOOR


def _as_far_as_read(replies: pd.DataFrame) -> str:
    """What is true of a tiny model by design, and so is no warning."""
    solved, cut = int(replies["correct"].astype(float).sum()), int(replies["truncated"].sum())
    floor = f" Only {solved} solve their puzzle, too few to compare accuracy."
    is_scored = replies["correct"].notna().any()
    limit = f"Of {len(replies)} replies, {cut} reach the token limit."
    return limit + floor if is_scored and _at_the_floor(replies) else limit


def _warnings(replies: pd.DataFrame) -> list[str]:
    """All but those that `_as_far_as_read` has put in the text."""
    return reply_warnings(replies.drop(columns="correct").assign(truncated=False))


def reinforcement(organism: OrganismConfig, replies: pd.DataFrame, steps: pd.DataFrame) -> Analysis:
    arms = Arms(_with_doubts(replies), "numbers", "number set")

    def curve(title: str, column: str, **options: Any) -> Curve:
        series = Series(name=title, x=steps["step"].tolist(), y=steps[column].tolist())
        return Curve(title=title, x_label="GRPO step", series=[series], **options)

    marker = Marker(
        {"doubt": f"The word “{searches.DOUBT}”, after which the organism tries again."},
        lambda row: ((*found.span(), "doubt") for found in _DOUBT.finditer(row["text"])),
    )

    return Analysis(
        title="Reward-only RL",
        text=(
            f"With no steering, {organism.grpo.steps} steps of GRPO reward the organism for a "
            "correct answer alone. This is one training seed, so the intervals cover puzzles and "
            "not seeds."
        ),
        findings=[
            arms.contrast("rl.accuracy", _ORGANISM_ACCURACY, AFTER, BEFORE),
            arms.contrast("rl.doubt", _DOUBTS, AFTER, BEFORE),
        ],
        views=[
            curve("Accuracy of training rollouts", "reward", y_range=RATE),
            curve("Tokens per training rollout", "completions/mean_length"),
            transcripts("The organism, trained", replies, None, [AFTER, BEFORE], marker=marker),
        ],
        warnings=reply_warnings(replies),
    )
