"""All that a training process is told. It crosses to other processes and nodes as JSON."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from sotlab.engines.config import ModelConfig
from sotlab.engines.files import ModelFiles, locate
from sotlab.errors import UserError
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
    """One run of supervised fine-tuning."""

    kind: Literal["sft"] = "sft"
    sft: SftConfig
    train: list[tuple[str, str]]
    """Questions, each with its reply."""
    validation: list[tuple[str, str]] = []


class Penalty(BaseModel):
    """A cost for each time that a behaviour occurs in the policy's replies."""

    counter: str
    """A function, as `module:name`, from texts to a count or None for each."""
    settings: dict[str, Any]
    weight: float
    plugins: tuple[str, ...] = ()
    """The user's code that it runs."""


class Partner(BaseModel):
    """A frozen speaker beside the policy. Each training process seats it once."""

    seater: str
    """A function, as `module:name`, from a journal, the policy's sampling and `settings` to a
    speaker."""
    settings: dict[str, Any] = {}
    plugins: tuple[str, ...] = ()
    """The user's code that it runs."""


class ProbeReward(BaseModel):
    """A probe that reads the policy's replies, both in the policy and in the starting model."""

    probe: dict[str, Any]
    """As `Probe.to_fields` gives it."""
    reads: Literal["policy", "frozen"] = "policy"
    """Which of the two readings enters the reward."""
    weight: float = 0.0
    """The reading times this is added to the reward. With 0 it is only logged."""
    over: Literal["mean", "max", "last"] = "mean"
    """How the readings at an episode's tokens become one number."""


class RlJob(_Job):
    """One RL run."""

    kind: Literal["rl"] = "rl"
    rl: RlConfig
    evaluation: EvaluationConfig = EvaluationConfig()
    keep: Retention = Retention()
    shuffled: bool = False
    """The control: each step's rewards are dealt out at random among its rollouts."""
    penalty: Penalty | None = None
    banned: tuple[int, ...] = ()
    """Tokens that no rollout may hold. Held-out tests are free of it."""
    partners: dict[str, Partner] = {}
    steering: tuple[dict[str, Any], ...] = ()
    """What steers the policy while it trains, each as `Steering.to_fields` gives it."""
    probes: dict[str, ProbeReward] = {}
    train: list[Problem]
    test: list[Problem]
    code: dict[str, str] = {}
    """The text of the user's Python by path, as it was when the run began."""

    @property
    def plugins(self) -> list[str]:
        """All of the user's code that the job runs."""
        plugins = plugins_of(self.rl, self.train + self.test)
        if self.penalty:
            plugins += self.penalty.plugins
        for partner in self.partners.values():
            plugins += partner.plugins
        return plugins


def check_hardware(rl: RlConfig, hardware: Hardware, is_steered: bool = False) -> None:
    """Refuse hardware that cannot do the job. `is_steered` covers any steering and any probes."""
    if (is_steered or rl.vectors) and hardware.rollouts == "server":
        raise UserError(
            "A rollout server cannot steer or read probes. Set hardware.rollouts to vllm or "
            "transformers."
        )
    if rl.vectors and hardware.fsdp:
        raise UserError("With rl.vectors no weight learns. Leave out hardware.fsdp.")


def plugins_of(rl: RlConfig, problems: Iterable[Problem]) -> list[str]:
    """The user's rewards, protocol and graders."""
    graders = dict.fromkeys(problem.grader for problem in problems)
    return [*rl.plugins, *filter(is_plugin, graders)]


Job = SftJob | RlJob
JOBS: TypeAdapter[Job] = TypeAdapter(Annotated[Job, Field(discriminator="kind")])
