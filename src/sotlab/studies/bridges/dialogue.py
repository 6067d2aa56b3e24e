"""Inner against outer dialogue: forms of thought at equal written tokens, and one codebook."""

from itertools import product
from statistics import fmean
from typing import Any

import pandas as pd

from sotlab.engines.speaker import Speaker
from sotlab.errors import CallFailed
from sotlab.judging.codebook import Codebook, load_codebook
from sotlab.judging.controls import check_controls
from sotlab.runs.concurrency import together
from sotlab.runs.folder import Run
from sotlab.runs.sections import View
from sotlab.runs.stages import Cost, PerItem, Rows, Stage
from sotlab.societies.deliberation import FORMS, TURNS_EACH, Thread
from sotlab.stats.contrasts import Arms, Outcome
from sotlab.studies.answering import ACCURACY, graded, reply_warnings, transcripts
from sotlab.studies.bridges.comparing import Comparison
from sotlab.studies.bridges.config import BridgesConfig, DialogueConfig
from sotlab.studies.controls import control_grid, control_warnings, controls_caveat
from sotlab.studies.judging import CHARS_PER_TOKEN, Workload, judge_stage
from sotlab.studies.labels import KEYS, from_row, spoken, with_measures
from sotlab.studies.speakers import SpeakerConfig
from sotlab.studies.steering.voting import majority_score
from sotlab.studies.study import Analysis, Part
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.benchmarks.sampling import load_problems, most_problems

_JUDGE = "judge"
_OPENINGS = {
    "choice": "The answer is (",
    "exact": "The answer is",
    "math": "The answer is \\boxed{",
    "countdown": "<answer>",
}
_PAIRS = [(form, "monologue") for form in ("vote", "society", "agents")]
_PAIRS += [("agents", "society"), ("agents", "interrupted")]
_EQUAL_ENOUGH = 0.1


def part(config: BridgesConfig, own: DialogueConfig, run: Run) -> Part:
    view = View(run, "dialogue")
    codebook = load_codebook(own.codebook).only(own.judge.instruments)
    each = most_problems(own.problems) * len(FORMS)
    load = Workload(0, [(each, budget * CHARS_PER_TOKEN) for budget in own.budgets])
    judge = own.judge.model_copy(update={"complexity": False})
    stages = [
        _stage(config, own, view),
        judge_stage(_JUDGE, judge, codebook, view, config.seed, load),
    ]
    return Part(list(map(view.outside, stages)), lambda: _analyses(own, view, codebook))


def _stage(config: BridgesConfig, own: DialogueConfig, run: Run) -> Stage:
    speaker = SpeakerConfig(model=config.model).speaker(run, config.sampling, config.seed)

    def items() -> list[Problem]:
        return [p for pair in own.problems.items() for p in load_problems(*pair, config.seed)]

    async def work(problem: Problem) -> Rows:
        arms = product(own.budgets, FORMS)
        return {"traces": await together(_trace(speaker, own, problem, *arm) for arm in arms)}

    each = most_problems(own.problems) * len(FORMS)
    calls = each * len(own.budgets) * (TURNS_EACH * len(own.perspectives) + 1)
    return Stage(
        "think",
        f"{len(FORMS)} forms of thought spend each of {len(own.budgets)} budgets",
        PerItem(items, work),
        outputs=("traces",),
        models=(speaker.model,),
        cost=Cost(calls, each * sum(own.budgets)),
        uses=(own.problems,),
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


def _analyses(config: DialogueConfig, run: Run, codebook: Codebook) -> list[Analysis]:
    traces = run.table("traces").merge(run.table(f"labels-{_JUDGE}"), on=KEYS, how="left")
    traces, budgets = with_measures(traces, codebook), sorted(config.budgets)
    verdicts = list(map(from_row, run.table(f"controls-{_JUDGE}").to_dict("records")))
    controls = check_controls(verdicts, bool(config.judge.model and config.judge.personas))
    compared = Comparison("dialogue", Arms(traces, "problem", "problem", controls_caveat(controls)))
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
        caveat = f"they wrote {used[arm]:.0f} and {used[control]:.0f} tokens" * bool(unequal)
        findings += [own.doubted(caveat) for own in compared.findings([outcome], [(arm, control)])]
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
    failed = int(traces["failures"].fillna("[]").ne("[]").sum())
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
            *(compared.curve(own, "tokens written", lines) for own in (ACCURACY, *behaviours)),
            compared.curve(ACCURACY, "tokens read and written", whole),
            compared.levels([ACCURACY, *behaviours, *tokens], traces["arm"].unique()),
        ],
        reply_warnings(traces)
        + [unfinished] * bool(cut)
        + control_warnings(controls)
        + [f"The judge failed on {failed} traces, wholly or in part."] * bool(failed),
    )
    largest = traces[traces["arm"].isin([_arm(form, budgets[-1]) for form in FORMS])]
    views = [compared.levels(labels, traces["arm"].unique()), control_grid(controls)]
    detail = Analysis(
        "Dialogue: each behaviour, and the working",
        "Rates are per 1,000 words.",
        views=[*views, transcripts(largest, lambda _: [])],
        folded=True,
    )
    return [main, detail]
