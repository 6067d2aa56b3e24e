"""The organism as a stored model, and its puzzles as problems. Nothing here imports torch."""

import random
from dataclasses import dataclass, replace
from pathlib import Path

from sotlab.engines.config import ModelConfig
from sotlab.runs.artefacts import Artefact
from sotlab.runs.hashing import derive_seed
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.benchmarks.sampling import puzzle_problem
from sotlab.training import searches
from sotlab.training.config import PretrainingConfig

ORGANISM = "organism"


@dataclass(frozen=True)
class Organism:
    """The pretrained organism, which is stored among the checkpoints in `home`."""

    config: PretrainingConfig
    seed: int
    home: Path
    tagged: bool = False
    """Whether it closes with an answer block, and knows the dialogue form."""

    @property
    def artefact(self) -> Artefact:
        # `retry_helps` is left out at its default, so that stored organisms keep their names.
        left_out = {"retry_helps"} if self.config.retry_helps else None
        inputs = {"pretraining": self.config.model_dump(exclude=left_out), "seed": self.seed}
        return Artefact(self.home, ORGANISM, inputs | {"tagged": True} if self.tagged else inputs)

    @property
    def model(self) -> ModelConfig:
        """The organism as a model, whether or not it has been pretrained yet."""
        # At under a million parameters, it has answered before vLLM would have started.
        engine = {"kind": "transformers", "batch_size": 256}
        name = str(self.artefact.path.absolute())
        return ModelConfig.model_validate({"name": name, "engine": engine})

    def ensure(self) -> Path:
        """Its folder. It is pretrained first if it is not stored."""
        return self.artefact.ensure(self._build)

    def _build(self, folder: Path) -> None:
        from sotlab.training.organism import build

        build(self.config, self.seed, folder, self.tagged)


def organism_problems(seed: int, held_out: bool) -> list[Problem]:
    """Every puzzle on the numbers that the organism never saw, or on those of its pretraining."""
    seen_numbers, held_out_numbers = searches.split_numbers(seed)
    puzzles = searches.every_puzzle(held_out_numbers if held_out else seen_numbers)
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
