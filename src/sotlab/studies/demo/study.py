"""Can a feature or a reward make a small model doubt itself, and does it help?

An SAE feature is steered beside a random direction: first in the organism, a toy model built so
that doubt helps it, and then in a small language model. Last, RL rewards the organism for right
answers alone.
"""

from dataclasses import replace
from typing import Any

from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.speaker import Speaker
from sotlab.plan.plan import Plan
from sotlab.plan.problems import organism_puzzles
from sotlab.plan.replies import grade
from sotlab.plan.tables import Items
from sotlab.runs.config import merge, validate
from sotlab.studies.demo import analysis
from sotlab.studies.demo.analysis import AFTER, BEFORE
from sotlab.studies.demo.config import DemoConfig, OrganismConfig
from sotlab.studies.steering import study as steering
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.benchmarks.sampling import puzzle_problem
from sotlab.tasks.countdown import Puzzle
from sotlab.training.config import Hardware, RlConfig

Config = DemoConfig
PAPER = (
    "It tells the story of Kim et al. (arXiv 2601.10825) on toy models. It shows that the parts "
    "work, and none of its figures can be compared with theirs."
)


def study(config: Config, plan: Plan) -> None:
    organism = _steer_the_organism(config, plan) if config.organism else None
    _steer_the_model(config, plan, config.steering_puzzles())
    # Last, so that TRL's libraries are not in memory beside the larger model.
    if config.organism and organism:
        _reinforce(config.organism, plan, organism)


def smoke(config: Config) -> dict[str, Any]:
    organism = {
        "pretraining": {"steps": 4},
        "grpo": {"steps": 2, "problems_per_step": 2, "rollouts": 2, "max_tokens": 8},
        "held_out": 4,
    }
    return config.smoke_sizes() | {
        "puzzles": {"count": 4},
        "organism": config.organism and organism,
    }


def _steer_the_model(config: Config, plan: Plan, puzzles: list[Puzzle]) -> None:
    def posed(puzzle: Puzzle) -> Problem:
        problem, prompt = replace(puzzle_problem(puzzle), id=puzzle.id), config.steering.prompt
        if prompt is None:
            return problem
        numbers = f"{', '.join(map(str, puzzle.nums[:-1]))} and {puzzle.nums[-1]}"
        question = prompt.replace("{target}", str(puzzle.target)).replace("{numbers}", numbers)
        return replace(problem, question=question, grader="")

    problems = list(map(posed, puzzles))
    design = steering.add_search(
        config.for_steering(), plan, {}, Items(lambda: problems, len(problems))
    )
    plan.report(lambda: analysis.search(design))
    results = steering.add_test(design, {}, "steered")
    plan.report(lambda: [analysis.steering(results())], ["steering.fluent_marker_rate@*"])


def _steer_the_organism(config: Config, plan: Plan) -> ModelConfig:
    own = config.for_the_organism()
    if config.smoke:
        own = validate(type(own), merge(own.model_dump(), steering.smoke(own)), "organism")
    design = steering.add_search(own, plan.section("calibration", own), {})
    results = steering.add_test(design, {})
    plan.report(lambda: analysis.calibration(results()), ["organism.accuracy"])
    return own.speaking_model


def _reinforce(config: OrganismConfig, plan: Plan, organism: ModelConfig) -> None:
    rl = RlConfig(**config.grpo.model_dump(), schedule="linear", kl=0, reward="correct")
    training = organism_puzzles(plan.seed, rl.steps * rl.problems_per_step, held_out=False)
    held_out = organism_puzzles(plan.seed, config.held_out)
    hardware = Hardware(rollouts="transformers", micro_batch=32)
    watched = organism_puzzles(plan.seed, 1)  # The test comes after, through the journal.
    trained = plan.train(
        "train", organism, training, watched, rl, hardware=hardware, raw=True, table="rl_steps"
    )

    async def answer(speaker: Speaker, problem: Problem) -> dict[str, Any]:
        reply = await speaker.reply(problem.question, draw=(problem.id, 0))
        return grade(problem, reply) | {"numbers": str(sorted(problem.fields["nums"]))}

    sampling, steps = Sampling(temperature=1, max_tokens=rl.max_tokens), plan.table("rl_steps")
    replies = plan.generate(
        "evaluate",
        answer,
        held_out,
        {BEFORE: plan.speaker(organism, sampling), AFTER: plan.speaker(trained, sampling)},
        table="organism",
        after=[steps],
        about=f"it answers {held_out.most} held-out puzzles, before and after RL",
    )
    plan.report(lambda: [analysis.reinforcement(config, replies.read(), steps.read())], ["rl.*"])
