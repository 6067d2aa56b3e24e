"""On which tasks does each model beat a random solution?

A team whose members cannot do so is at the floor, and shows nothing about a protocol. Each model
makes first proposals, which are scored as the study scores them, beside random solutions.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

from sotlab import Outcome, Plan, Sampling, Speakers, StudyConfig, together
from sotlab.runs.hashing import derive_seed
from sotlab.societies.challenges import Optimisation
from sotlab.societies.team import Team
from sotlab.tasks.optimisation.catalogue import load_task
from sotlab.tasks.optimisation.reading import Invalid
from sotlab.tasks.optimisation.task import Task, quality

RANDOM_SOLUTIONS = 64


class Config(StudyConfig):
    speakers: Speakers
    sampling: Sampling
    tasks: tuple[str, ...]
    instances: int
    """The number of instances of each task."""
    proposals: int
    """The number of proposals that each model makes on an instance."""


def hidden_score(task: Task, solution: Any) -> float | None:
    """None for a solution that is missing or breaks a constraint."""
    try:
        return None if solution is None else task.hidden(solution)
    except Invalid:
        return None


def study(config: Config, plan: Plan) -> None:
    speakers = {
        name: plan.speaker(speaker, config.sampling) for name, speaker in config.speakers.items()
    }

    async def propose(item: tuple[str, int]) -> list[dict[str, Any]]:
        name, index = item
        task = load_task(name, derive_seed("pilot", config.seed, name, index) % 2**31)
        rng, baselines = task.rng("pilot"), task.baselines()
        solutions = {"random": [task.random(rng) for _ in range(RANDOM_SOLUTIONS)]}
        teams = [Team(Optimisation(task), speakers, [model], repeat=index) for model in speakers]
        opened = await together(team.open(config.proposals) for team in teams)
        for model, proposals in zip(speakers, opened, strict=True):
            solutions[model] = [proposal.solution for proposal in proposals]

        def rows() -> Iterator[dict[str, Any]]:
            for arm, of_arm in solutions.items():
                for sample, solution in enumerate(of_arm):
                    score = hidden_score(task, solution)
                    yield {
                        "problem": f"{name}/{index}",
                        "arm": arm,
                        "sample": sample,
                        "task": name,
                        "valid": float(score is not None),
                        "quality": quality(score, baselines.random, baselines.best_known),
                    }

        return list(rows())

    scored = plan.stage(
        "proposals",
        propose,
        list(product(config.tasks, range(config.instances))),
        speakers=speakers.values(),
        calls=len(speakers) * config.proposals,
    )
    pairs = [(model, "random") for model in speakers]
    outcomes = [Outcome("quality", "Quality"), Outcome("valid", "Valid solutions")]
    plan.compare("All tasks", scored, outcomes, pairs=pairs, overview=False)
    plan.view("Mean quality by task", lambda: scored.read().pivot_table("quality", "task", "arm"))


def smoke(config: Config) -> dict[str, Any]:
    return {"instances": 1, "proposals": 1}
