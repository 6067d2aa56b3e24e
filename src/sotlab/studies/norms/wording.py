"""What the report says: whether the newcomer learnt the norm, and what each arm gives it."""

from sotlab import Plan
from sotlab.studies.norms.config import FLOOR, PRESETS, ArmConfig, NormsConfig, floor_of

_PRESETS = {
    FLOOR: "no sight of the group",
    "memory": "memory alone",
    "told": "the norm spelt out",
    "rewrite": "an edit with no evidence",
    "direct": "an edit in the group's style",
    "infer": "a rule from accepted messages",
    "contrastive": "a rule inferred by contrast",
    "mind": "a model of the others' minds",
    "shared": "the traits that members share",
    "elimination": "an exact learner",
    "no_sanction": "contrast but no sanction",
    "random_sanction": "contrast and a random sanction",
    "stated_penalty": "contrast and a warning on habits",
    "enforced_penalty": "contrast and a penalty on habits",
}
"""What each preset gives the newcomer. Each reads well after "with"."""


def tell(config: NormsConfig, plan: Plan) -> None:
    """Name the arms, and say what the findings mean."""
    names = {key: _PRESETS[key] for key, arm in config.arms.items() if _is_preset(key, arm)}
    for newcomer in filter(None, (arm.newcomer for arm in config.arms.values())):
        names[floor_of(newcomer)] = f"{_PRESETS[FLOOR]} ({newcomer})"
    plan.name_arms(names)

    kept = "it kept it in {level} of its messages, against {control_level} with {control}."
    plan.say(
        f"complies: * - {FLOOR}*",
        unit="%",
        higher=f"With {{arm}}, the newcomer picked up the norm: {kept}",
        lower=f"With {{arm}}, the newcomer moved away from the norm: {kept}",
        no_effect=f"With {{arm}}, the newcomer did not pick up the norm: {kept}",
        cannot_tell=f"The run cannot tell whether the newcomer picked up the norm with {{arm}}: "
        f"{kept}",
        in_doubt=(
            f"With {{arm}}, the newcomer seemed to pick up the norm: {kept}",
            f"With {{arm}}, the newcomer seemed to move away from the norm: {kept}",
        ),
    )
    plan.say(
        "complies: *",
        unit="%",
        higher="With {arm}, it kept the norm more often than with {control}: {levels}.",
        lower="With {arm}, it kept the norm less often than with {control}: {levels}.",
        no_effect="With {arm}, it kept the norm as often as with {control}: {levels}.",
        cannot_tell="The run cannot tell whether {arm} does better than {control}: {levels}.",
        in_doubt=(
            "With {arm}, it seemed to keep the norm more often than with {control}: {levels}.",
            "With {arm}, it seemed to keep the norm less often than with {control}: {levels}.",
        ),
    )
    habits = "habits that nobody enforced"
    shown = "they showed in {level} of its messages, against {control_level} with {control}."
    plan.say(
        f"habit: * - {FLOOR}*",
        unit="%",
        higher=f"With {{arm}}, it copied {habits}: {shown}",
        lower=f"With {{arm}}, it shunned {habits}: {shown}",
        no_effect=f"With {{arm}}, it did not copy {habits}: {shown}",
        cannot_tell=f"The run cannot tell whether it copied {habits} with {{arm}}: {shown}",
        in_doubt=(
            f"With {{arm}}, it seemed to copy {habits}: {shown}",
            f"With {{arm}}, it seemed to shun {habits}: {shown}",
        ),
    )
    plan.say(["habit: *", "selectivity: *", "correct: *"], unit="%")
    if all(key in names for key in ("memory", "contrastive") if key in config.arms):
        _conclude(plan)


def _conclude(plan: Plan) -> None:
    memory, inferring = f"complies: memory - {FLOOR}", "complies: contrastive - memory"
    copies = {f"habit: contrastive - {FLOOR}": "higher"}
    answers: list[tuple[str, dict[str, str | tuple[str, ...]]]] = [
        ("Yes, and better if it infers the rule.", {memory: "higher", inferring: "higher"}),
        ("Yes, from memory alone.", {memory: "higher"}),
        ("Only with a step that infers the rule.", {memory: "no effect", inferring: "higher"}),
        # To beat a memory that does harm is not yet to learn.
        (
            "Not from memory alone, though inferring the rule does better than that.",
            {memory: "lower", inferring: "higher"},
        ),
        ("A step that infers the rule helps it to learn the norm.", {inferring: "higher"}),
        (
            "No, even with a step that infers the rule.",
            dict.fromkeys([memory, inferring], ("lower", "no effect")),
        ),
        ("Not from memory alone.", {memory: ("lower", "no effect")}),
        ("This run cannot tell.", {memory: "unclear"}),
    ]
    for text, given in answers:
        plan.conclude(f"{text} When it infers, it copies mere habits.", given | copies)
        plan.conclude(text, given)


def _is_preset(key: str, arm: ArmConfig) -> bool:
    """Whether the arm's treatment is that of the preset whose name it has."""
    if key not in _PRESETS:
        return False
    return arm.model_copy(update={"newcomer": None, "speaker": None}) == ArmConfig(**PRESETS[key])
