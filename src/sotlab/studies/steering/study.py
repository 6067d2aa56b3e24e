"""Does a direction in the residual stream cause better reasoning?

A feature or a vector gets its dose and gate on one split of problems. It is then added to the
residual stream on another split, and compared with a random direction of the same size.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from sotlab.engines.thinking import most_forced
from sotlab.plan.features import pages, stages
from sotlab.plan.features.outcomes import UNSTEERED
from sotlab.plan.labels import KEYS
from sotlab.plan.metrics import metrics_of
from sotlab.plan.plan import Plan
from sotlab.plan.tables import Items, Table
from sotlab.runs.concurrency import together
from sotlab.runs.stages import Rows
from sotlab.studies.steering import analysis, autointerp, controls, replaying, selection, vectors
from sotlab.studies.steering.arms import RESAMPLED, Design, arm_name
from sotlab.studies.steering.choice_report import choice
from sotlab.studies.steering.config import SteeringStudyConfig
from sotlab.studies.steering.results import Results
from sotlab.studies.steering.setting import Setting
from sotlab.studies.steering.trials import Trials
from sotlab.tasks.benchmarks.problem import Problem

Config = SteeringStudyConfig
PAPER = (
    "Kim et al. (arXiv 2601.10825) raised Countdown accuracy from 27% to 55% with one feature of "
    "DeepSeek-R1-Distill-Llama-8B. Only that model, feature and task, steered at every token, can"
    " be compared with their figure."
)
_ARMS_BY_CONTROL = {"matched": 2, "ablation": 3, "vote": 0}


def study(config: Config, plan: Plan) -> None:
    metrics = metrics_of(plan)
    design = add_search(config, plan, metrics)
    if not config.direction:
        plan.report(lambda: [pages.search_summary(design.setting.lab)])
    plan.report(lambda: [choice(design, metrics)])
    results = add_test(design, metrics)
    plan.report(lambda: analysis.held_out(results()))


def smoke(config: Config) -> dict[str, Any]:
    sizes: dict[str, Any] = config.smoke_sizes()
    sizes |= {
        "selection": {"problems": 2, "features": 1},
        "steering": {"most_votes": 3},
        "rating": {"features": 16},
        "explainer": config.explainer and {"features": 2, "contexts": 2},
        "organism": config.organism and {"pretraining": {"steps": 4}, "held_out": 4},
    }
    if config.steering.thinking_budgets:
        sizes["steering"] |= {"thinking_budgets": [4]}
        sizes["sampling"] = {"max_tokens": 8 + most_forced(config.sampling)}
    if config.own_problems:  # An SAE needs a batch of tokens, and some to hold out.
        sizes |= {"own_problems": 8, "problems": {name: {"count": 12} for name in config.problems}}
        sizes["sae"] |= {} if config.sae.is_loaded else {"batch": 16}
    return sizes


def add_search(
    config: Config, plan: Plan, metrics: selection.Metrics, problems: Items | None = None
) -> Design:
    """The stages up to the choice of a direction, a dose and a gate."""
    setting = Setting(config, plan)
    lab, trials, design = setting.lab, Trials(setting), Design(setting)
    plan.checks.append(partial(vectors.check_inputs, setting))
    setting.add_problems(problems)
    if config.own_problems:
        setting.add_replies("own-replies", "own", "which gives it text to learn from")
    if not config.direction:
        stages.add_sae(lab)
        stages.add_scan(lab)
        autointerp.add_ratings(config, lab)
    setting.add_replies("baseline", "selection", "which gives the search its text")
    if config.direction:
        vectors.add_candidates(setting, config.direction)
    else:
        stages.add_screen(lab, setting.screening_texts, setting.openings)
    if config.selection.sampled:
        trials.add_forecasts()
    sampled = trials.add_sampling()
    if config.reread:
        replaying.add_fluency(setting, sampled)
    selection.add_choice(trials, metrics)
    if config.selection.recheck:
        selection.add_recheck(design)
    return design


def add_test(
    design: Design, metrics: selection.Metrics, table: str = "traces"
) -> Callable[[], Results]:
    """The stages on the held-out problems. Returns what reads their results."""
    config, plan = design.config, design.plan
    if config.has_vectors_beside:
        vectors.add_beside(design)
    traces = _steer(design, table)
    if config.explainer:
        autointerp.add_explanations(config.explainer, design, design.setting.lab)
    if config.reread:
        replaying.add_replays(design, traces)
    labelled = plan.judge(traces, config.judge, codebook=config.codebook, name="replies")
    return partial(Results.read, design, labelled, metrics)


def _steer(design: Design, table: str) -> Table:
    """Every dose and every control on each held-out problem, in one continuous batch."""
    setting, settings = design.setting, design.config.steering
    plain, problems = setting.plain, setting.problems("test")

    async def steered(problem: Problem, name: str) -> dict[str, Any]:
        row, arm = (
            await setting.ask(design.speaker(name, problem.id), problem, name),
            design.arms[name],
        )
        return (
            row if arm.raw is None else row | design.direction(arm.kind, problem.id).units(arm.raw)
        )

    async def steer(problem: Problem) -> Rows:
        arms = [setting.ask(plain, problem, UNSTEERED)]
        if settings.reseeded:
            arms.append(setting.ask(plain, problem, RESAMPLED, sample=1))
        arms += [steered(problem, name) for name in design.arms]
        if "prompted" in settings.controls:
            arms.append(controls.prompted(design, problem))
        if "forced" in settings.controls:
            arms.append(controls.forced(design, problem))
        rows = await together(arms)
        can_vote = "vote" in settings.controls and problem.grader
        return {
            table: rows,
            "votes": await controls.voters(design, problem, rows) if can_vote else [],
        }

    def main_steering(problem: str) -> Any:
        return design.steering(arm_name(design.kind, design.main_dose), problem)

    doses = 1 + len(settings.multiples) + sum(map(len, settings.doses.values()))
    conditions = 1 + len(settings.other_gates) + len(settings.thinking_budgets)
    arms = 1 + settings.reseeded + len(settings.thinking_budgets)
    arms += doses * (2 * conditions + len(design.config.beside))
    arms += sum(_ARMS_BY_CONTROL.get(control, 1) for control in settings.controls)
    further = {"vote": settings.most_votes - 1 - settings.reseeded}
    further["forced"] = controls.MOST_FORCED * any(own.only_at for own in design.config.gates)
    traces = design.plan.stage(
        "steer",
        steer,
        problems,
        speakers=[design.plan.steered(plain, main_steering)],
        calls=arms + sum(further.get(control, 0) for control in settings.controls),
        tables=[table, "votes"],
        about=f"the {design.kind} and its controls steer up to {problems.most:,} held-out problems",
    )
    return replace(traces, most_rows=arms * problems.most, keys=tuple(KEYS))
