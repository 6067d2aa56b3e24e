"""Inner against outer dialogue: forms of thought at equal written tokens, and one codebook."""

from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import pandas as pd

from sotlab import (
    Analysis,
    Arms,
    Cost,
    Curve,
    Finding,
    Grid,
    Outcome,
    Plan,
    Problem,
    Speaker,
    Table,
    View,
    graded,
    reply_warnings,
)
from sotlab.societies.deliberation import FORMS, TURNS_EACH, Thread
from sotlab.stats.contrasts import ACCURACY, spoken
from sotlab.stats.votes import majority_score
from sotlab.studies.bridges.config import BridgesConfig, DialogueConfig
from sotlab.studies.bridges.members import with_caveats
from sotlab.text.words import CHARS_PER_TOKEN

_OPENINGS = {
    "choice": "The answer is (",
    "exact": "The answer is",
    "math": "The answer is \\boxed{",
    "countdown": "<answer>",
}
"""By grader, the first words of an answer, which are written for the model."""
_PAIRS = [
    ("vote", "monologue"),
    ("society", "monologue"),
    ("agents", "monologue"),
    ("agents", "society"),
    ("agents", "interrupted"),
]
_EFFORT = [
    Outcome("written", "Tokens written", None),
    Outcome("read", "Tokens read", None),
    Outcome("cut", "Turns cut off"),
]
_EQUAL_ENOUGH = 0.1  # Of the budget, between the tokens that two forms wrote.


def add_dialogue(config: BridgesConfig, settings: DialogueConfig, plan: Plan) -> None:
    """Have each form of thought spend each budget on each problem, and compare the forms."""
    speaker = plan.speaker(config.model, config.sampling)
    problems = plan.problems(settings.problems)
    protocols = {
        _arm(form, budget): partial(_think, settings, form, budget)
        for budget in settings.budgets
        for form in FORMS
    }
    traces_per_budget = problems.most * len(FORMS)
    calls_per_trace = TURNS_EACH * len(settings.perspectives) + 1
    traces = plan.generate(
        "think",
        protocols,
        problems,
        dict.fromkeys(protocols, speaker),
        columns=lambda *_: {outcome.column: None for outcome in _EFFORT},
        flag_calls=False,  # A turn is cut short on purpose.
        table="traces",
        about=f"{len(FORMS)} forms of thought spend each of {len(settings.budgets)} budgets",
        cost=Cost(
            problems.most * len(protocols) * calls_per_trace,
            traces_per_budget * sum(settings.budgets),
        ),
    )
    lengths = [(traces_per_budget, budget * CHARS_PER_TOKEN) for budget in settings.budgets]
    labelled = plan.judge(traces, settings.judge, codebook=settings.codebook, lengths=lengths)

    assert labelled.verdicts
    groups = dict.fromkeys(label.group for label in labelled.verdicts.codebook.labels.values())
    outcomes = [ACCURACY] + [
        Outcome(f"rate_group_{group}", f"{spoken(group)} behaviours per 1,000 words", None, True)
        for group in groups
    ]
    budgets = sorted(settings.budgets)
    plan.compare(
        "Inner against outer dialogue",
        labelled,
        outcomes,
        pairs=[
            (_arm(form, budget), _arm(control, budget))
            for budget in budgets
            for form, control in _PAIRS
        ],
        text="Each form goes on until it has written its budget: one voice, independent samples "
        "that vote, one speaker voicing a society, and the same voices as separate agents. An "
        "interrupted monologue has the agents' short turns. The tokens that they read are reported "
        "and not matched.",
        prefix="dialogue.",
        planned=["dialogue.correct: agents at * - society at *"],
        overview=False,
        check_intact=False,
        amend=partial(_against_tokens, budgets, outcomes),
    )
    plan.report(lambda: [_working(plan, labelled, budgets)])


async def _think(
    settings: DialogueConfig, form: str, budget: int, speaker: Speaker, problem: Problem
) -> dict[str, Any]:
    """One form's whole work on a problem, as a row. A vote has several threads."""
    problem.grade("")  # A problem with no grader is refused before any call.
    opening = _OPENINGS.get(problem.grader, "")
    start = Thread(speaker, problem.question, problem.id, opening, settings.answer_tokens)
    threads = await FORMS[form](start, budget, settings.perspectives)
    answers = [
        graded({"text": last.answer, "truncated": last.truncated, "failed": False}, problem.grade)
        for last in (thread.replies[-1] for thread in threads)
    ]
    replies = [reply for thread in threads for reply in thread.replies]
    written = sum(thread.written for thread in threads)
    return {
        "text": "\n\n".join(turn for thread in threads for turn in thread.turns),
        "opened": False,
        "correct": majority_score(answers),
        "tokens": written,
        "written": written,
        "read": sum(reply.prompt_tokens for reply in replies),
        "cut": fmean(reply.truncated for thread in threads for reply in thread.replies[:-1]),
        "forced": any(reply.forced for reply in replies),
        "truncated": any(answer["truncated"] and answer["unparseable"] for answer in answers),
        "unparseable": all(answer["unparseable"] for answer in answers),
        "reason": "; ".join(answer["reason"] for answer in answers),
    }


def _arm(form: str, budget: int) -> str:
    return f"{form} at {budget}"


def _against_tokens(
    budgets: list[int], outcomes: list[Outcome], analysis: Analysis, arms: Arms
) -> Analysis:
    """Draw each outcome against the tokens spent, and doubt pairs that did not spend alike."""
    traces = arms.replies
    written, read = (
        traces[column].astype(float).groupby(traces["arm"]).mean() for column in ("written", "read")
    )
    budget_of = {_arm(form, budget): budget for form in FORMS for budget in budgets}

    def unequal(_: Finding, arm: str, control: str) -> str:
        if abs(written[arm] - written[control]) > _EQUAL_ENOUGH * budget_of[arm]:
            return f"they wrote {written[arm]:.0f} and {written[control]:.0f} tokens"
        return ""

    def lines(tokens: pd.Series) -> dict[str, dict[float, str]]:
        of_form = {form: [_arm(form, budget) for budget in budgets] for form in FORMS}
        return {
            form: {x: arm for arm, x in tokens[of_form[form]].dropna().items()} for form in FORMS
        }

    views: list[View] = [
        *(Curve.of(arms, outcome, lines(written), "tokens written") for outcome in outcomes),
        Curve.of(arms, ACCURACY, lines(written + read), "tokens read and written"),
        Grid.of(arms, [*outcomes, *_EFFORT]),
    ]
    warnings = reply_warnings(traces)
    if cut := int(traces["truncated"].sum()):
        warnings.append(
            f"In {cut} of {len(traces)} traces an answer was cut off before it could be read. "
            "Raise dialogue.answer_tokens."
        )
    return replace(
        with_caveats(analysis, unequal),
        views=[*views, *analysis.views],
        warnings=[*warnings, *analysis.warnings],
    )


def _working(plan: Plan, labelled: Table, budgets: list[int]) -> Analysis:
    """A folded section with each label's rate, and the traces themselves."""
    # A form makes many calls, so no single prompt stands for it.
    traces = labelled.read().drop(columns="chat", errors="ignore")
    rates = [Outcome(f"rate_{label}", spoken(label), None) for label in labelled.labels]
    controls = {
        _arm(form, budget): _arm(control, budget)
        for budget in budgets
        for form, control in _PAIRS
        if control != "interrupted"
    }
    sides = [_arm(form, budgets[-1]) for form in ("agents", "society", "monologue")]
    viewer = plan.viewer(
        "The working", traces, sides, controls=controls, verdicts=labelled.verdicts
    )
    return Analysis(
        "Dialogue: each behaviour, and the working",
        "Rates are per 1,000 words.",
        views=[Grid.of(labelled.arms(traces), rates), viewer],
        folded=True,
    )
