"""Does a direction in the residual stream cause better reasoning?

A feature or a vector gets its dose and gate on one split of problems. It is then added to the
residual stream on another split, and compared with a random direction of the same size.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any

import pandas as pd

from sotlab import (
    Cost,
    GateConfig,
    Items,
    JudgeConfig,
    Plan,
    Problem,
    RecipeConfig,
    Speaker,
    Table,
    UserError,
    grade,
)
from sotlab.engines.thinking import most_forced
from sotlab.features.doses import unit_needed
from sotlab.features.names import MEANS
from sotlab.studies.steering import analysis, controls, details, search_report, votes, wording
from sotlab.studies.steering.arms import Design, has_probe
from sotlab.studies.steering.config import OUTCOMES, CapabilityConfig, SteeringStudyConfig
from sotlab.studies.steering.results import Results
from sotlab.studies.steering.search import UNSTEERED, Choice
from sotlab.text.damage import repetition

Config = SteeringStudyConfig
PAPER = (
    "Kim et al. (arXiv 2601.10825) raised Countdown accuracy from 27% to 55% with one feature of "
    "DeepSeek-R1-Distill-Llama-8B. Only that model, feature and task, steered at every token, can"
    " be compared with their figure."
)


def study(config: Config, plan: Plan) -> None:
    if config.outcomes:
        outcomes = " or ".join(f"“{name}”" for name in config.outcomes)
        plan.ask(f"Does the direction change {outcomes}?", wording.METHOD)
    choice = add_search(config, plan)
    plan.report(lambda: [*choice.search.summary(), search_report.choice_section(choice)])
    results = add_test(choice)
    analysis.compare_with_random(results)
    controls.compare_with_other_controls(results)
    plan.report(lambda: details.sections(results))


def smoke(config: Config) -> dict[str, Any]:
    sizes = config.smoke_sizes()
    sizes |= {"selection": {"problems": 2, "features": 1}, "steering": {"most_votes": 3}}
    if config.explainer:
        sizes["explainer"] = {"features": 2, "contexts": 2}
    if config.organism:
        sizes["organism"] = {"pretraining": {"steps": 4}, "held_out": 4}
    if config.steering.thinking_budgets:
        sizes["steering"] |= {"thinking_budgets": [4]}
        sizes["sampling"] = {"max_tokens": 8 + most_forced(config.sampling)}
    if config.own_problems:  # An SAE needs a batch of tokens, and some to hold out.
        sizes |= {"own_problems": 8, "problems": {name: {"count": 12} for name in config.problems}}
        sizes["sae"] |= {} if config.sae.is_loaded else {"batch": 16}
    return sizes


def add_search(config: Config, plan: Plan, problems: Items | None = None) -> Choice:
    """The stages up to the choice of a direction, a dose and a gate.

    `problems` are split in place of those that the config names.
    """
    plan.check(partial(_check_unit, config))
    parts = _add_split(config, plan, problems or _problems(config, plan))
    search = plan.find_feature(
        config, parts["selection"], gates=config.gates, own_problems=parts.get("own")
    )
    search.check_gates(list(config.steering.other_gates.values()))
    return Choice(config, plan, search, parts["selection"])


def add_test(choice: Choice) -> Results:
    """The stages on the held-out problems."""
    config, plan, search = choice.config, choice.plan, choice.search
    problems = plan.table("test-problems").problems()
    design = Design(choice, _add_further_directions(choice), _add_random_gates(choice, problems))

    # Every dose and every control, in one continuous batch.
    calls = design.most_calls * problems.most
    traces = plan.generate(
        "steer",
        design.answer,
        problems,
        design.speakers,
        speakers=[choice.plain],
        most_arms=design.most_arms,
        columns=design.dose_columns,
        flag_calls=False,  # A reply in which the word is forced is cut short on purpose.
        table="traces",
        about=f"the {choice.kind} and its controls steer up to {problems.most:,} held-out problems",
        cost=Cost(calls, calls * config.sampling.max_tokens),
    )
    samples = votes.add_samples(design, problems, traces) if "vote" in config.controls else None
    capability = _add_capability(choice, config.capability) if config.capability else None
    explanations = None
    if config.explainer:
        explanations = search.explain(config.explainer, lambda: choice.row)

    replies = traces
    if config.reread:
        replies = search.reread(
            traces,
            "replay",
            "replays",
            feature=None if config.direction else lambda: choice.row,
            steering=design.steering,
            explanations=explanations,
        )
    if _is_judged(config):
        replies = plan.judge(replies, config.judge, codebook=config.codebook, name="replies")
    replies = search.marked(replies).transformed(_with_repetition)
    return Results(design, replies, samples, capability, explanations)


def _check_unit(config: Config) -> None:
    """A speaker takes a dose of an uncalibrated file as `raw`, so here the unit must be named."""
    recipe, written = config.direction, config.selection.model_fields_set
    lacks_unit = "doses" in written and "unit" not in written
    if lacks_unit and recipe and recipe.vector and not recipe.stored()[0].is_calibrated:
        raise UserError(f"selection.unit: {unit_needed(str(recipe.vector))}")


def _problems(config: Config, plan: Plan) -> Items:
    if not (organism := config.steered_organism):
        return plan.problems(config.problems)
    # The search has puzzles on the numbers of its pretraining, and the test has none of those.
    aside = config.selection.problems + config.own_problems
    seen = plan.organism_puzzles(aside, held_out=False)
    if seen.most < aside:
        raise UserError(f"own_problems: the organism has {seen.most:,} puzzles to set aside.")
    _, held_out = plan.organism(organism.held_out, organism.pretraining)
    return Items(lambda: [*seen.load(), *held_out.load()], seen.most + held_out.most)


def _add_split(config: Config, plan: Plan, problems: Items) -> dict[str, Items]:
    """The problems for the `selection`, the `test` and any `own` replies. None is in two."""
    selection = config.selection.problems
    aside = selection + config.own_problems
    places = {"selection": slice(selection), "test": slice(aside, None)}
    if config.own_problems:
        places["own"] = slice(selection, aside)

    def split() -> dict[str, list[dict[str, Any]]]:
        """the problems are split into selection and test"""
        rows = list(map(asdict, _subtasks_in_turn(problems.load())))
        if len(rows) <= aside:
            raise UserError(
                f"There are {len(rows)} problems, and selection.problems and own_problems take "
                f"{aside}."
            )
        return {f"{part}-problems": rows[place] for part, place in places.items()}

    tables = [f"{part}-problems" for part in places]
    rows = problems.most - aside
    plan.stage("problems", split, tables=tables, rows=rows, downloads=problems.downloads)
    sizes = {"selection": selection, "test": rows, "own": config.own_problems}
    return {
        part: replace(plan.table(f"{part}-problems").problems(), most=sizes[part])
        for part in places
    }


def _subtasks_in_turn(problems: Sequence[Problem]) -> list[Problem]:
    """The first of every subtask come first, so that more problems leave the split as it was."""
    seen: Counter[tuple[str, str]] = Counter()
    ranked = []
    for problem in problems:
        seen[problem.benchmark, problem.subtask] += 1
        ranked.append((seen[problem.benchmark, problem.subtask], problem))
    return [problem for _, problem in sorted(ranked, key=lambda pair: pair[0])]


def _add_further_directions(choice: Choice) -> Table | None:
    """The user's directions under `beside`, and a vector's difference of means."""
    config, recipes = choice.config, dict(choice.config.beside)
    # An SAE's scan gives this control. Without one it is made here, where it can be.
    if config.direction and "difference_of_means" in config.controls:
        recipes[MEANS] = RecipeConfig(spans="own")
    if not recipes:
        return None
    return choice.search.make_vectors("beside", recipes, lambda: choice.direction.layer, [MEANS])


def _add_random_gates(choice: Choice, problems: Items) -> dict[str, Any]:
    """For each gate with a probe, the chosen setting behind one that opens as often, at random.

    They are by the gate's name in `other_gates`. That of the search's gate has none.
    """
    config, plan, model = choice.config, choice.plan, choice.search.model
    gates: dict[str, GateConfig | None] = {"": None} if any(map(has_probe, config.gates)) else {}
    gates |= {name: gate for name, gate in config.steering.other_gates.items() if has_probe(gate)}

    def control(name: str, gate: GateConfig | None) -> Any:
        steering = cache(lambda: choice.steering(gate=gate.for_model(model) if gate else None))
        gated = plan.steered(choice.plain, lambda _problem: steering())
        stage = f"openings-{name}" if name else "openings"
        return plan.random_gate(gated, choice.search.answer, problems, name=stage)

    return {name: control(name, gate) for name, gate in gates.items()}


def _add_capability(choice: Choice, capability: CapabilityConfig) -> Table:
    """The chosen setting, a random direction and the plain model answer the second set."""
    config, plan = choice.config, choice.plan
    problems = plan.problems(capability.problems)
    plain = replace(choice.plain, sampling=capability.sampling or config.sampling)

    def unseen() -> list[Problem]:
        """A problem that helped to find or choose the setting cannot test it."""
        parts = ["selection", "own"] if config.own_problems else ["selection"]
        seen = {q for part in parts for q in plan.table(f"{part}-problems").read()["question"]}
        if kept := [problem for problem in problems.load() if problem.question not in seen]:
            return kept
        raise UserError("capability.problems: the search has used them all. Raise their count.")

    async def answer(speaker: Speaker, problem: Problem) -> dict[str, Any]:
        """the chosen setting is checked on a second set of problems"""
        reply = await speaker.reply(config.as_prompt(problem.question), draw=(problem.id, 0))
        return grade(problem, reply)

    replies = plan.generate(
        "capability",
        answer,
        replace(problems, load=unseen),
        lambda: {UNSTEERED: plain} | choice.with_its_control(plain),
        speakers=[plain],
        most_arms=3,
    )
    return choice.search.marked(replies)


def _is_judged(config: Config) -> bool:
    """The paper counts behaviours. Another question does if it sets a judge or names a label."""
    measured = {*OUTCOMES, *(outcome.column for outcome in OUTCOMES.values()), *config.metrics}
    names_a_label = not measured.issuperset(config.outcomes)
    sets_a_judge = config.judge != JudgeConfig() or config.codebook != "default" or config.audit
    # The features' coverage is adjusted for the length that the judge counts.
    return config.follows_paper or names_a_label or bool(sets_a_judge or config.explainer)


def _with_repetition(replies: pd.DataFrame) -> pd.DataFrame:
    return replies.assign(repetition=list(map(repetition, replies["text"])))
