"""The instances of a run, each with the two scores between which its quality is measured."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from sotlab.plan.plan import Plan
from sotlab.plan.tables import Items, Table
from sotlab.runs.hashing import derive_seed
from sotlab.societies.challenges import Challenge, Graded, Optimisation
from sotlab.societies.proposals import Proposal
from sotlab.studies.interaction_tax.config import TeamsConfig
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.optimisation.catalogue import PAPER_ANCHORS, family_of, load_task
from sotlab.tasks.optimisation.reading import Invalid
from sotlab.tasks.optimisation.task import quality

_SEARCH_VERSION = 1  # Raise it when a baseline changes, since the journal holds them.


def _seed(config: TeamsConfig, name: str, index: int) -> int | None:
    generated = config.tasks[name].instances == "generated"
    return derive_seed("instance", config.seed, name, index) % 2**31 if generated else None


@dataclass(frozen=True)
class Instance:
    challenge: Challenge
    repeat: int
    """Tells apart the runs on an instance that is used more than once."""
    zero: float
    one: float

    @classmethod
    def of(cls, row: Mapping[str, Any], config: TeamsConfig) -> "Instance":
        if row["task"] not in config.tasks:
            return cls(Graded(Problem(**row["problem"])), 0, 0, 1)
        seed = _seed(config, row["task"], row["index"])
        challenge = Optimisation(load_task(row["task"], seed), config.constrained)
        return cls(challenge, row["index"] if seed is None else 0, row["zero"], row["one"])

    def hidden(self, proposal: Proposal | None) -> float | None:
        if proposal is None or not proposal.valid:
            return None
        if not isinstance(self.challenge, Optimisation):
            return proposal.solution.correct
        try:
            return self.challenge.task.hidden(proposal.solution)
        except Invalid:
            return None

    def quality(self, hidden: float | None) -> float:
        return quality(hidden, self.zero, self.one)


def add_instances(config: TeamsConfig, plan: Plan) -> Table:
    problems = {name: plan.problems({name: each}) for name, each in config.problems.items()}

    def items() -> list[tuple[str, int, Problem | None]]:
        found: list[tuple[str, int, Problem | None]] = [
            (name, index, None)
            for name, task in config.tasks.items()
            for index in range(task.count)
        ]
        for name, sample in problems.items():
            found += [(name, *pair) for pair in enumerate(sample.load())]
        return found

    async def anchored(item: tuple[str, int, Problem | None]) -> dict[str, Any]:
        name, index, problem = item
        row: dict[str, Any] = {"instance": f"{name}/{index}", "task": name, "index": index}
        if problem:
            problem.grade("")  # One with no grader is refused before any call.
            return row | {"problem": asdict(problem), "zero": 0.0, "one": 1.0}
        seed = _seed(config, name, index)

        async def measure() -> dict[str, Any]:
            return asdict(load_task(name, seed).baselines())

        call = {"baselines": name, "seed": seed, "version": _SEARCH_VERSION}
        found = await plan.run.journal.once(call, measure)
        zero, one = found["random"], found["best_known"]
        if config.anchors == "paper" and seed is None:
            published = (
                ends for key, ends in PAPER_ANCHORS.items() if family_of(key) == family_of(name)
            )
            zero, one = next(published, (zero, one))
        return row | {"instance_seed": seed, "problem": None, "zero": zero, "one": one} | found

    count = sum(task.count for task in config.tasks.values())
    count += sum(sample.most for sample in problems.values())
    return plan.stage(
        "instances",
        anchored,
        Items(items, count),
        about=f"{count:,} instances, with their random, trivial and best-known scores",
        downloads=[download for sample in problems.values() for download in sample.downloads],
    )
