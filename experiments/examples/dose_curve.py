"""How much of a feature does it take to make a model say "Oh" or "Wait"?

An SAE is trained, and searched for a feature that produces a surprise marker. The feature is then
added at several doses on other problems, beside a random direction of the same size.
"""

from typing import Any

from sotlab import FeatureStudyConfig, GateConfig, Outcome, Plan, ProblemsConfig


class Config(FeatureStudyConfig):
    problems: ProblemsConfig = {"countdown": {"count": 32}}
    search_problems: int = 8
    """How many of the problems the search reads. The curve is drawn on the rest."""
    gate: GateConfig = GateConfig(only_at="sentence_ends")
    doses: tuple[float, ...] = (0.5, 1, 1.5)
    """As multiples of the residual stream's median norm."""


def study(config: Config, plan: Plan) -> None:
    searched, held_out = plan.problems(config.problems).split(config.search_problems)
    search = plan.find_feature(config, searched, gates=[config.gate])
    plan.report(search.summary)

    plain = search.speaker
    arms: dict[str, Any] = {"unsteered": plain}
    curves = {"feature": {0.0: "unsteered"}, "random": {0.0: "unsteered"}}
    for dose in config.doses:
        steering = search.steering(dose, "residual", config.gate)
        for kind, arm_by_dose in curves.items():
            arm = arm_by_dose[dose] = f"{kind} at {dose:g}"
            arms[arm] = plan.steered(plain, steering, random=kind == "random")

    replies = plan.generate("replies", search.answer, held_out, arms)
    plan.compare(
        "The dose curve",
        search.marked(replies),
        [Outcome("marker", "Replies with a marker"), Outcome("degenerate", "Empty or looping")],
        pairs=[(curves["feature"][dose], curves["random"][dose]) for dose in config.doses],
        curves=curves,
        x_label="dose (× median residual norm)",
        planned=["marker: *"],
        marker=search.marker,
    )
    plan.report(lambda: [search.page(folded=True)])


def smoke(config: Config) -> dict[str, Any]:
    return config.smoke_sizes() | {"search_problems": 2}
