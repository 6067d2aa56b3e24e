"""What did training change inside the model?

A base model and a trained one read the same replies. The KL between their predictions shows at
which tokens they differ, and the mean shift of the residual stream shows how.
"""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import WrapValidator, model_validator

from sotlab import DiffConfig, ModelConfig, Plan, StudyConfig, TrainedConfig
from sotlab.runs.settings import Role
from sotlab.tasks.benchmarks.formats import BenchmarkName
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig


def _model_or_run(settings: Any, _handler: Any) -> ModelConfig | TrainedConfig:
    """Validate only the form that was written. A union would report a mistake once for each."""
    is_run = isinstance(settings, TrainedConfig) or (
        isinstance(settings, dict) and "run" in settings
    )
    return (TrainedConfig if is_run else ModelConfig).model_validate(settings)


class Config(DiffConfig, StudyConfig):
    """Two models, and the prompts on which to compare them."""

    base: Annotated[ModelConfig, Role.FIXED]
    """The model before training."""
    trained: Annotated[ModelConfig | TrainedConfig, WrapValidator(_model_or_run), Role.FIXED]
    """The model after it, a folder of checkpoints, or an RL run as `{run, arm, seed, step}`.
    Without `step`, every kept checkpoint is read."""
    prompts: Annotated[Path | None, Role.FIXED] = None
    """A file of prompts, with or without replies. Give this or `problems`."""
    problems: dict[BenchmarkName, BenchmarkConfig] = {}
    """The problems, by benchmark."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.prompts) == bool(self.problems):
            raise ValueError("give either prompts or problems")
        if self.audit:
            raise ValueError("audit: it cannot correct a share of the KL")
        return self


def study(config: Config, plan: Plan) -> None:
    plan.diff(config.base, config.trained, config.prompts or config.problems, config)
