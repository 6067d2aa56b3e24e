"""What a report of traces says of its findings."""

from collections.abc import Sequence

from sotlab import Plan
from sotlab.judging.codebook import Codebook
from sotlab.stats.contrasts import spoken
from sotlab.studies.traces.config import TracesConfig


def add_wording(
    config: TracesConfig, plan: Plan, codebook: Codebook, planned: Sequence[str]
) -> None:
    """Give the sentences on prevalence, and the question that this experiment can answer."""
    judge = next(iter(config.judges))
    # These repeat the main findings on fewer traces, and are not the paper's measure.
    plan.say([f"{name}.intact.*" for name in config.judges], comparable=False)
    for label in codebook.labels:
        plan.say(
            f"{judge}.*.prevalence.{label}",
            what=spoken(label).lower(),
            unit="%",
            higher="{arm} had more traces than {control} with {what_levels}.",
            lower="{arm} had fewer traces than {control} with {what_levels}.",
            in_doubt=(
                "{arm} seemed to have more traces than {control} with {what_levels}.",
                "{arm} seemed to have fewer traces than {control} with {what_levels}.",
            ),
            no_effect="Allowing for length, {arm} had about as many traces as {control} with "
            "{what_levels}.",
            cannot_tell="Allowing for length, the run cannot tell whether {arm} differed from "
            "{control} in {what_levels}.",
        )
    if plan.outcomes or (config.question and config.metrics):
        return  # The experiment's outcomes bring their question and method.
    if not codebook.group("conversational"):
        plan.ask(
            "Do the models differ in these behaviours?",
            "A judge labels the codebook's behaviours in the traces of a model and of its control, "
            "on the same problems. Each difference in the share of traces that show one is "
            "adjusted for their length.",
        )
        return
    if config.control:  # It may reason too, so the run cannot say what reasoning adds.
        plan.ask(
            "Do these models converse with themselves more than their control?",
            "A judge labels conversational behaviours in the traces of each model and of the "
            "control, on the same problems. Each difference in the share of traces that show one "
            "is adjusted for their length.",
        )
    controls = (
        "their controls" if len({p.control for p in config.pairs.values()}) > 1 else "the control"
    )
    _conclude(plan, planned, controls)


def _conclude(plan: Plan, planned: Sequence[str], controls: str) -> None:
    for verdict, more in (("higher", "more"), ("lower", "less")):
        converse = f"They converse {more} than {controls}"
        plan.conclude(f"{converse}, in each of these ways.", {"*": verdict})
        not_contrary = (verdict, f"{verdict} in doubt", "no effect", "cannot tell")
        for name in planned:
            plan.conclude(
                f"{converse} in some ways, though not clearly in all.",
                {name: verdict, "*": not_contrary},
            )
    plan.conclude(f"They converse about as much as {controls}.", {"*": "no effect"})
    plan.conclude("This run cannot tell.", {"*": "unclear"})
    plan.conclude("No clear difference showed.", {"*": ("no effect", "unclear")})
    plan.conclude("The results are mixed.", {"*": ("higher", "lower", "no effect", "unclear")})
