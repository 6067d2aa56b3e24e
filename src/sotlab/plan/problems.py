"""A study's problems: from benchmarks and files, or from the organism's world."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from sotlab.engines.config import ModelConfig
from sotlab.errors import UserError, suggest
from sotlab.plan.core import PlanCore
from sotlab.plan.downloads import problem_downloads
from sotlab.plan.tables import Items
from sotlab.runs.artefacts import Artefact
from sotlab.runs.hashing import derive_seed
from sotlab.runs.inputs import input_digests
from sotlab.tasks.benchmarks.formats import FORMATS, BenchmarkName
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.benchmarks.sampling import (
    BenchmarkConfig,
    load_problems,
    most_problems,
    puzzle_problem,
)
from sotlab.tasks.benchmarks.sources import local_files
from sotlab.training import searches
from sotlab.training.config import PretrainingConfig

ORGANISM = "organism"


def sample(
    plan: PlanCore, configs: Mapping[BenchmarkName, BenchmarkConfig | Mapping[str, Any]]
) -> Items:
    """A seeded sample of each benchmark, loaded when a stage needs it."""
    checked = {name: BenchmarkConfig.model_validate(config) for name, config in configs.items()}
    for name in checked:
        if name not in FORMATS:
            raise UserError(f"There is no benchmark {name!r}. {suggest(name, FORMATS)}")

    @cache
    def load() -> list[Problem]:
        return [problem for pair in checked.items() for problem in load_problems(*pair, plan.seed)]

    def identity() -> Any:
        files = [
            file
            for config in checked.values()
            if config.source
            for file in local_files(config.source)
        ]
        settings = {
            name: config.model_dump(exclude_defaults=True) for name, config in checked.items()
        }
        return [settings, input_digests([], files), plan.seed]

    return Items(load, most_problems(checked), tuple(problem_downloads(checked)), identity)


def organism_puzzles(seed: int, count: int, held_out: bool = True) -> Items:
    """On numbers that the organism never saw, or else on those of its pretraining."""
    puzzles = organism_problems(searches.split_numbers(seed)[held_out], seed)[:count]
    identity = [ORGANISM, count, seed, *["seen"] * (not held_out)]
    return Items(lambda: puzzles, len(puzzles), (), lambda: identity)


@dataclass(frozen=True)
class Organism:
    """The pretrained organism, which is stored among the checkpoints."""

    config: PretrainingConfig
    seed: int
    home: Path
    tagged: bool = False
    """It closes with an answer block, and knows the dialogue form."""

    @property
    def artefact(self) -> Artefact:
        # At its default it is left out, so that stored organisms keep their names.
        later = {"retry_helps"} if self.config.retry_helps else None
        inputs = {"pretraining": self.config.model_dump(exclude=later), "seed": self.seed}
        return Artefact(self.home, ORGANISM, inputs | {"tagged": True} if self.tagged else inputs)

    def ensure(self) -> Path:
        return self.artefact.ensure(self._build)

    def _build(self, folder: Path) -> None:
        from sotlab.training.organism import build

        build(self.config, self.seed, folder, self.tagged)


def organism_model(folder: Path) -> ModelConfig:
    """At under a million parameters, it has answered before vLLM would have started."""
    engine = {"kind": "transformers", "batch_size": 256}
    return ModelConfig.model_validate({"name": str(folder.absolute()), "engine": engine})


def organism_problems(pool: list[searches.Numbers], seed: int) -> list[Problem]:
    puzzles = searches.every_puzzle(pool)
    random.Random(derive_seed("organism order", seed)).shuffle(puzzles)
    return [
        replace(
            puzzle_problem(puzzle),
            id=puzzle.id,
            benchmark=ORGANISM,
            question=searches.prompt(puzzle),
        )
        for puzzle in puzzles
    ]
