"""All that a training process is told. It crosses to other processes and nodes as JSON."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from sotlab.engines.config import ModelConfig
from sotlab.engines.files import ModelFiles, locate
from sotlab.runs.plugins import is_plugin
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.training.config import EvaluationConfig, Hardware, Retention, RlConfig, SftConfig

Tracker = Literal["tensorboard", "wandb"]


class _Job(BaseModel):
    name: str
    model: ModelConfig
    commit: str | None = None
    """Holds a hub model to one revision."""
    raw: bool = False
    """Questions are sent as they are, and not as a user's turn."""
    seed: int = 0
    folder: Path
    hardware: Hardware = Hardware()
    trackers: tuple[Tracker, ...] = ()

    def files(self) -> ModelFiles:
        return locate(self.model, self.commit)


class SftJob(_Job):
    kind: Literal["sft"] = "sft"
    sft: SftConfig
    train: list[tuple[str, str]]
    """Questions, each with its reply."""
    validation: list[tuple[str, str]] = []


class Penalty(BaseModel):
    counter: str
    """A function, as `module:name`, from texts to a count or None for each."""
    settings: dict[str, Any]
    weight: float
    plugins: tuple[str, ...] = ()
    """The user's code that it runs."""


class RlJob(_Job):
    kind: Literal["rl"] = "rl"
    rl: RlConfig
    evaluation: EvaluationConfig = EvaluationConfig()
    keep: Retention = Retention()
    shuffled: bool = False
    """The control: each step's rewards are dealt out at random among its rollouts."""
    penalty: Penalty | None = None
    banned: tuple[int, ...] = ()
    """Tokens that no rollout may hold. Held-out tests are free of it."""
    train: list[Problem]
    test: list[Problem]
    code: dict[str, str] = {}
    """The text of the user's Python by path, as it was when the run began."""

    @property
    def plugins(self) -> list[str]:
        of_penalty = self.penalty.plugins if self.penalty else ()
        return [*plugins_of(self.rl, self.train + self.test), *of_penalty]


def plugins_of(rl: RlConfig, problems: Iterable[Problem]) -> list[str]:
    """The user's rewards and graders."""
    graders = dict.fromkeys(problem.grader for problem in problems)
    return [*rl.own_rewards, *filter(is_plugin, graders)]


Job = SftJob | RlJob
JOBS: TypeAdapter[Job] = TypeAdapter(Annotated[Job, Field(discriminator="kind")])
