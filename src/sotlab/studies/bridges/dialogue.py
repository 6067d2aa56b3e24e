"""Inner against outer dialogue: forms of thought at equal written tokens, and one codebook."""

from dataclasses import replace
from itertools import product
from statistics import fmean
from typing import Any

import pandas as pd

from sotlab.engines.speaker import Speaker
from sotlab.errors import CallFailed
from sotlab.plan.analysis import Analysis
from sotlab.plan.comparing import contrasts, curve, levels
from sotlab.plan.labels import KEYS, spoken
from sotlab.plan.plan import Plan
from sotlab.plan.replies import ACCURACY, graded, reply_warnings
from sotlab.plan.tables import Table
from sotlab.plan.transcripts import transcripts
from sotlab.runs.concurrency import together
from sotlab.runs.stages import Cost
from sotlab.societies.deliberation import FORMS, TURNS_EACH, Thread
from sotlab.stats.contrasts import Outcome
from sotlab.studies.bridges.config import BridgesConfig, DialogueConfig
from sotlab.studies.steering.results import majority_score
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.text.words import CHARS_PER_TOKEN

_OPENINGS = {
    "choice": "The answer is (",
    "exact": "The answer is",
    "math": "The answer is \\boxed{",
    "countdown": "<answer>",
}
_PAIRS = [(form, "monologue") for form in ("vote", "society", "agents")]
_PAIRS += [("agents", "society"), ("agents", "interrupted")]
_EQUAL_ENOUGH = 0.1


def add_dialogue(config: BridgesConfig, settings: DialogueConfig, plan: Plan) -> None:
    speaker, problems = (
        plan.speaker(config.model, config.sampling),
        plan.problems(settings.problems),
    )

    async def think(problem: Problem) -> list[dict[str, Any]]:
        problem.grade("")  # One with no grader is refused before any call.
        arms = product(settings.budgets, FORMS)
        return await together(_trace(speaker, settings, problem, *arm) for arm in arms)

    each = problems.most * len(FORMS)
    calls = each * len(settings.budgets) * (TURNS_EACH * len(settings.perspectives) + 1)
    traces = plan.stage(
        "think",
        think,
        problems,
        speakers=[speaker],
        tables=["traces"],
        about=f"{len(FORMS)} forms of thought spend each of {len(settings.budgets)} budgets",
        cost=Cost(calls, each * sum(settings.budgets)),
    )
    lengths = [(each, budget * CHARS_PER_TOKEN) for budget in settings.budgets]
    traces = replace(traces, keys=tuple(KEYS))
    labelled = plan.judge(traces, settings.judge, codebook=settings.codebook, lengths=lengths)
    plan.report(
        lambda: _analyses(settings, labelled), ["dialogue.correct: agents at * - society at *"]
    )


async def _trace(
    speaker: Speaker, config: DialogueConfig, problem: Problem, budget: int, form: str
) -> dict[str, Any]:
    arm, opening = _arm(form, budget), _OPENINGS.get(problem.grader, "")
    row: dict[str, Any] = {"problem": problem.id, "question": problem.question, "arm": arm}
    row |= {"model": arm, "sample": 0, "truncated": False, "unparseable": False, "forced": False}
    thread = Thread(speaker, problem.question, problem.id, opening, config.answer_tokens)
    try:
        threads = await FORMS[form](thread, budget, config.perspectives)
    except CallFailed as error:
        missing = dict.fromkeys(("correct", "written", "read", "cut", "engine"))
        return row | missing | {"text": "", "failed": True, "reason": str(error)}
    answers = [
        graded({"text": last.answer, "truncated": last.truncated, "failed": False}, problem.grade)
        for last in (own.replies[-1] for own in threads)
    ]
    return row | {
        "text": "\n\n".join(turn for own in threads for turn in own.turns),
        "correct": majority_score(answers),
        "written": sum(own.written for own in threads),
        "read": sum(reply.prompt_tokens for own in threads for reply in own.replies),
        "cut": fmean(reply.truncated for own in threads for reply in own.replies[:-1]),
        "engine": threads[0].replies[-1].engine,
        "failed": False,
        "forced": any(reply.forced for own in threads for reply in own.replies),
        "truncated": any(own["truncated"] and own["unparseable"] for own in answers),
        "unparseable": all(own["unparseable"] for own in answers),
        "reason": "; ".join(own["reason"] for own in answers),
    }


def _arm(form: str, budget: int) -> str:
    return f"{form} at {budget}"


def _analyses(config: DialogueConfig, labelled: Table) -> list[Analysis]:
    traces, verdicts, budgets = labelled.read(), labelled.verdicts, sorted(config.budgets)
    assert verdicts
    codebook, arms = verdicts.codebook, verdicts.arms(traces)
    used = traces["written"].astype(float).groupby(traces["arm"]).mean()
    groups = dict.fromkeys(label.group for label in codebook.labels.values())
    behaviours = [
        Outcome(f"rate_group_{group}", f"{spoken(group)} behaviours per 1,000 words", None, True)
        for group in groups
    ]
    findings = []
    for outcome, budget, pair in product([ACCURACY, *behaviours], budgets, _PAIRS):
        arm, control = (_arm(form, budget) for form in pair)
        unequal = abs(used[arm] - used[control]) > _EQUAL_ENOUGH * budget
        caveat = f"they wrote {used[arm]:.0f} and {used[control]:.0f} tokens" if unequal else ""
        findings += [
            own.doubted(caveat) for own in contrasts(arms, [outcome], [(arm, control)], "dialogue.")
        ]
    read = traces["read"].astype(float).groupby(traces["arm"]).mean()
    lines, whole = (
        {
            form: [(x[arm], arm) for b in budgets if pd.notna(x[arm := _arm(form, b)])]
            for form in FORMS
        }
        for x in (used, used + read)
    )
    tokens = [Outcome("written", "Tokens written", None), Outcome("read", "Tokens read", None)]
    tokens.append(Outcome("cut", "Turns cut off"))
    labels = [Outcome(f"rate_{name}", spoken(name), None) for name in codebook.labels]
    cut = int(traces["truncated"].sum())
    unfinished = (
        f"In {cut} of {len(traces)} traces an answer was cut off before it could be read. "
        "Raise dialogue.answer_tokens."
    )
    main = Analysis(
        "Inner against outer dialogue",
        "Each form goes on until it has written its budget: one voice, independent samples that "
        "vote, one speaker voicing a society, and the same voices as separate agents. An "
        "interrupted monologue has the agents' short turns. The tokens that they read are reported "
        f"and not matched. Their working is coded by {config.judge.description}.",
        findings,
        [
            *(curve(arms, own, "tokens written", lines) for own in (ACCURACY, *behaviours)),
            curve(arms, ACCURACY, "tokens read and written", whole),
            levels(arms, [ACCURACY, *behaviours, *tokens], traces["arm"].unique()),
        ],
        reply_warnings(traces) + ([unfinished] if cut else []) + verdicts.warnings(traces),
    )
    controls = {_arm(arm, b): _arm(control, b) for b in budgets for arm, control in _PAIRS[:-1]}
    sides = [_arm(form, budgets[-1]) for form in ("agents", "society", "monologue")]
    working = transcripts(
        "The working", traces, labelled.run.path, sides, controls=controls, verdicts=verdicts
    )
    views = [levels(arms, labels, traces["arm"].unique()), verdicts.grid]
    detail = Analysis(
        "Dialogue: each behaviour, and the working",
        "Rates are per 1,000 words.",
        views=[*views, working],
        folded=True,
    )
    return [main, detail]
