"""Does it matter where a probe opens the gate, or only how often?

One vector is added where a probe fires, and behind a gate that opens as often at random. Both are
compared with each other, and with the unsteered model, on the same problems and sampling seeds.
"""

from typing import Any

from sotlab import (
    ModelConfig,
    Outcome,
    Plan,
    Problem,
    ProblemsConfig,
    Sampling,
    Speaker,
    SteeringConfig,
    StudyConfig,
    grade,
    user,
)
from sotlab.text.markers import marker_spans


class Config(StudyConfig):
    model: ModelConfig
    system: str
    sampling: Sampling
    problems: ProblemsConfig
    set_aside: int
    """The first so many problems are left out. The vector and the probe may have seen them."""
    steering: SteeringConfig
    """The steering, with its probe as `when`."""


def study(config: Config, plan: Plan) -> None:
    async def answer(speaker: Speaker, problem: Problem) -> dict[str, Any]:
        chat = [{"role": "system", "content": config.system}, user(problem.question)]
        reply = await speaker.reply(chat, draw=problem.id)
        words = len(reply.text.split())
        return grade(problem, reply) | {
            "marker_density": 1000 * len(marker_spans(reply.text)) / words if words else None,
            "steered_tokens": sum(reply.steered or ()),
        }

    _, problems = plan.problems(config.problems).split(config.set_aside)
    plain = plan.speaker(config.model, config.sampling)
    gated = plan.steered(plain, config.steering)
    random_gate = plan.random_gate(gated, answer, problems)
    arms = {"gated": gated, "random gate": random_gate, "unsteered": plain}
    plan.compare(
        "The probe's gate and a random one",
        plan.generate("traces", answer, problems, arms),
        [Outcome("marker_density", "Markers per 1,000 words", None), "steered_tokens", "correct"],
        "gated",
        ["random gate", "unsteered"],
        pairs=[("random gate", "unsteered")],
    )


def smoke(config: Config) -> dict[str, Any]:
    return {"set_aside": 2}
