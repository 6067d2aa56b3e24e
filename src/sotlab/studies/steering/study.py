"""Does a surprise feature cause better reasoning?

Find a feature on one split, and test it against its controls on another.
"""

from dataclasses import replace
from typing import Any

from sotlab.engines.speaker import Speaker
from sotlab.engines.thinking import limited
from sotlab.plan.features import stages
from sotlab.plan.features.lab import FeatureLab
from sotlab.plan.features.outcomes import UNSTEERED
from sotlab.plan.labels import KEYS
from sotlab.plan.metrics import metrics_of
from sotlab.plan.plan import Plan
from sotlab.plan.tables import Items, Table
from sotlab.runs.concurrency import together
from sotlab.runs.stages import Rows
from sotlab.studies.steering import analysis, autointerp, replaying, selection
from sotlab.studies.steering.arms import FEATURE, FORCED, PROMPTED, RESAMPLED, Design, arm_name, ask
from sotlab.studies.steering.config import SteeringStudyConfig
from sotlab.studies.steering.results import Results
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.text.reasoning import CLOSE, OPEN

Config = SteeringStudyConfig
_FORCED_WORDS = "\nWait,"
_ARMS_BY_CONTROL = {"matched": 2, "ablation": 3, "vote": 0}


def study(config: Config, plan: Plan) -> None:
    lab, design, metrics = FeatureLab(config, plan), Design(config, plan), metrics_of(plan)
    plain = plan.speaker(config.model, config.sampling)

    async def answer(problem: Problem) -> dict[str, Any]:
        return await ask(plain, problem, UNSTEERED)

    def screening_texts() -> list[str]:
        replies = baseline.read()
        # The questions fill up the screen where the replies are short.
        return [*replies["text"], *replies["question"]]

    stages.add_sae(lab)
    stages.add_scan(lab)
    autointerp.add_ratings(config, lab)
    to_select_on, to_test_on = selection.split_problems(config, plan)
    about = f"{config.model.name} answers the selection problems, which gives the screen its text"
    baseline = plan.stage("baseline", answer, to_select_on, speakers=[plain], about=about)
    stages.add_screen(lab, screening_texts, rated=True)
    replaying.add_fluency(lab, selection.add_trials(config, plan, plain, to_select_on))
    selection.add_choice(config, lab)
    plan.report(lambda: analysis.choice(design, lab))

    traces = _test(design, plain, to_test_on)
    if config.explainer:
        autointerp.add_explanations(config.explainer, design, lab)
    replaying.add_replays(design, lab, traces)
    labelled = plan.judge(traces, config.judge, codebook=config.codebook, name="replies")
    plan.report(lambda: analysis.held_out(Results.read(design, lab, labelled, metrics), lab))


def smoke(config: Config) -> dict[str, Any]:
    return config.smoke_sizes() | {
        "selection": {"problems": 2, "features": 1},
        "steering": {"most_votes": 3},
        "rating": {"features": 16},
        "explainer": config.explainer and {"features": 2, "contexts": 2},
    }


def _test(design: Design, plain: Speaker, problems: Items) -> Table:
    """Every dose and every control on each held-out problem, in one continuous batch."""
    plan, settings = design.plan, design.config.steering

    async def steered(problem: Problem, arm: str) -> dict[str, Any]:
        row = await ask(replace(plain, steering=design.steering(arm, problem.id)), problem, arm)
        kind, raw = design.steered_arms[arm]
        return row if raw is None else row | design.direction(kind, problem.id).units(raw)

    async def steer(problem: Problem) -> Rows:
        arms = [ask(plain, problem, UNSTEERED), ask(plain, problem, RESAMPLED, sample=1)]
        arms += [steered(problem, arm) for arm in design.steered_arms]
        if "prompted" in settings.controls:
            arms.append(ask(plain, problem, PROMPTED))
        if "forced" in settings.controls:
            arms.append(_forced(plain, problem))
        rows = await together(arms)
        can_vote = "vote" in settings.controls and problem.grader
        return {
            "traces": rows,
            "votes": await _voters(design, plain, problem, rows) if can_vote else [],
        }

    def main_steering(problem: str) -> Any:
        return design.steering(arm_name(FEATURE, design.main_dose), problem)

    doses = 1 + sum(map(len, settings.doses.values()))
    arms = 2 + 2 * doses + sum(_ARMS_BY_CONTROL.get(control, 1) for control in settings.controls)
    traces = plan.stage(
        "steer",
        steer,
        problems,
        speakers=[plan.steered(plain, main_steering)],
        calls=arms + (settings.most_votes - 2 if "vote" in settings.controls else 0),
        tables=["traces", "votes"],
        about=f"the feature and its controls steer up to {problems.most:,} held-out problems",
    )
    return replace(traces, most_rows=arms * problems.most, keys=tuple(KEYS))


async def _forced(plain: Speaker, problem: Problem) -> dict[str, Any]:
    """The unsteered reply, made to go on where its reasoning ends, in the same budget."""
    first = await ask(plain, problem, FORCED)
    if first["failed"] or first["forced"]:
        return first
    if (left := plain.sampling.max_tokens - first["tokens"]) < 1:
        return first
    text = first["text"].removeprefix(OPEN) if first["opened"] else first["text"]
    prefill = text.partition(CLOSE)[0].rstrip() + _FORCED_WORDS
    rest = replace(plain, sampling=limited(plain.sampling, left, thought=first["tokens"]))
    more = await ask(rest, problem, FORCED, prefill=prefill)
    return more if more["failed"] else more | {"tokens": first["tokens"] + more["tokens"]}


async def _voters(
    design: Design, plain: Speaker, problem: Problem, rows: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Unsteered samples, until they have spent as much as the longest steered reply."""
    steered = [arm for arm, (kind, _) in design.steered_arms.items() if kind == FEATURE]
    budget = max(row["tokens"] or 0 for row in rows if row["arm"] in steered)
    drawn, most = rows[:2], design.config.steering.most_votes
    while sum(row["tokens"] or 0 for row in drawn) < budget and len(drawn) < most:
        more = range(len(drawn), min(2 * len(drawn), most))
        drawn += await together(ask(plain, problem, UNSTEERED, sample=n) for n in more)
    kept = ("problem", "sample", "tokens", "correct", "answer", "failed", "unparseable")
    return [{key: row[key] for key in kept} for row in drawn]
