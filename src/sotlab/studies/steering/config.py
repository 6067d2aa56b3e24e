"""The settings of the study `steering`."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, PositiveFloat, model_validator

from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.interventions.gates import UngatedTokens
from sotlab.features.doses import DoseUnit
from sotlab.judging.config import JudgeConfig, JudgeSampling
from sotlab.plan.features.config import FeatureStudyConfig
from sotlab.runs.settings import Role, Settings
from sotlab.tasks.benchmarks.formats import BenchmarkName
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig, most_problems

Control = Literal["matched", "difference_of_means", "prompted", "forced", "ablation", "vote"]


class SelectionConfig(Settings):
    problems: Annotated[int, Role.FIXED] = Field(12, ge=1)
    """How many of the problems serve to choose the feature and dose. The rest are the test."""
    features: int = Field(2, ge=1)
    """How many of each SAE's best candidates are tried on them."""
    doses: tuple[PositiveFloat, ...] = Field((0.4, 0.6), min_length=1)
    """The doses to try. The feature and dose with the most sound replies that hold a marker, less
    the degenerate ones, go on to the test."""
    unit: DoseUnit = "residual"
    """The unit of `selection.doses`."""


class TrialConfig(Settings):
    doses: dict[DoseUnit, tuple[float, ...]] = {"residual": (-0.6, 0.3, 0.6)}
    """By unit. The chosen dose is added. Each is run with the feature and a random direction."""
    tokens: Annotated[UngatedTokens, Role.FIXED] = "generated"
    """Steer `generated` tokens only, or `all`."""
    controls: tuple[Control, ...] = get_args(Control)
    """Beside the random directions. Those that add a vector do so at the chosen dose."""
    matched_features: int = Field(8, ge=1)
    """How many conversational features, and how many others, take turns as the matched control."""
    most_votes: int = Field(16, ge=2)
    """The most unsteered samples of a problem for the equal-token vote."""


class RatingConfig(Settings):
    features: int = Field(2048, ge=1)
    """The most features of an SAE whose contexts are rated. Up to half fire at onset."""


class ExplainerConfig(Settings):
    model: ModelConfig
    """The model that explains features."""
    sampling: JudgeSampling = JudgeSampling()
    features: int = Field(16, ge=1)
    """How many features of the chosen SAE: its candidates, then a seeded sample of the rest."""
    contexts: int = Field(8, ge=1)
    """How many passages an explanation is made from, and scored on for each side."""


class SteeringStudyConfig(FeatureStudyConfig):
    sampling: Annotated[Sampling, Role.FIXED] = Sampling(max_tokens=80)
    problems: dict[BenchmarkName, BenchmarkConfig] = Field(
        {"countdown": BenchmarkConfig(count=44)}, min_length=1
    )
    """By benchmark, as in the study `traces`."""
    selection: SelectionConfig = SelectionConfig()
    steering: TrialConfig = TrialConfig()
    judge: JudgeConfig = JudgeConfig()
    """Labels the replies, and rates features' contexts as conversation."""
    rating: RatingConfig = RatingConfig()
    explainer: ExplainerConfig | None = None
    """Explains features, and classes them as personality or expertise. Without it, none are."""
    published: dict[str, float] = {}
    """Published values, by the name of a finding."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.judge.voters:
            raise ValueError("judge: this study takes one judge, not a vote")
        if most_problems(self.problems) <= self.selection.problems:
            raise ValueError("selection.problems leaves no problem to test on")
        if any(0 in doses for doses in self.steering.doses.values()):
            raise ValueError("steering.doses: leave out 0, which is always run")
        return self
