"""The demo's settings."""

from typing import Annotated

from pydantic import Field, field_validator

from sotlab.engines.config import Sampling
from sotlab.engines.interventions.gates import UngatedTokens
from sotlab.features.doses import DoseUnit
from sotlab.plan.features.config import FeatureStudyConfig
from sotlab.runs.settings import Role, Settings
from sotlab.tasks.countdown import Puzzle, PuzzleConfig, generate
from sotlab.training.config import GrpoConfig, PretrainingConfig


class DosesConfig(Settings):
    doses: tuple[float, ...] = Field((0.4, 0.6, 0.8), min_length=1)
    """Each is tried with the feature and with a random direction."""
    unit: Annotated[DoseUnit, Role.FIXED] = "residual"
    """Of the doses: `residual`, `max_activation`, `raw` or `norm`."""
    tokens: Annotated[UngatedTokens, Role.FIXED] = "generated"
    """Steer `generated` tokens only, or `all`."""

    @field_validator("doses")
    @classmethod
    def _distinct(cls, doses: tuple[float, ...]) -> tuple[float, ...]:
        if 0 in doses or len({f"{dose:g}" for dose in doses}) < len(doses):
            raise ValueError("give each dose once, and leave out 0, which is always run")
        return doses


class OrganismConfig(Settings):
    pretraining: PretrainingConfig = PretrainingConfig()
    grpo: GrpoConfig = GrpoConfig()
    held_out: int = Field(300, ge=1)
    """Puzzles on which it is tested before and after."""


class DemoConfig(FeatureStudyConfig):
    sampling: Annotated[Sampling, Role.FIXED] = Sampling(max_tokens=80)
    puzzles: PuzzleConfig = PuzzleConfig()
    steering: DosesConfig = DosesConfig()
    organism: OrganismConfig | None = OrganismConfig()
    """`null` leaves out RL."""

    def puzzle_splits(self) -> tuple[list[Puzzle], list[Puzzle]]:
        """Those on whose replies the feature is chosen, and those on which it is tested."""
        both = generate(
            self.puzzles.model_copy(update={"count": 2 * self.puzzles.count}), self.seed
        )
        return both[::2], both[1::2]
