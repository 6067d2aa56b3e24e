"""Settings for the organism, for SFT and RL, and for the machines that they run on."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from sotlab.runs.plugins import is_plugin
from sotlab.runs.settings import ADDED, Settings


class PretrainingConfig(Settings):
    steps: int = Field(2000, ge=1)
    """Steps of 32 traces each."""
    doubt: float = Field(0.3, ge=0, le=1)
    """How often a failed try is followed by "wait" and another try, in the training text."""
    retry_helps: Annotated[bool, ADDED] = True
    """If false, it answers with its first try whatever the later ones find."""


class GrpoConfig(Settings):
    steps: int = Field(80, ge=1)
    """Policy updates."""
    problems_per_step: int = Field(8, ge=1)
    """Prompts in one update."""
    rollouts: int = Field(8, ge=2)
    """Samples of each prompt, whose rewards are compared."""
    learning_rate: float = Field(2e-4, gt=0)
    """AdamW's first step size. It falls linearly to zero."""
    max_tokens: int = Field(96, ge=1)
    """The longest rollout."""


class Lora(Settings):
    rank: int = Field(16, ge=1)
    """Of the adapter on every linear layer but the output."""
    alpha: float = Field(32, gt=0)
    """The adapter is scaled by `alpha / rank`."""


class RlConfig(Settings):
    """Settings for reinforcement learning with TRL."""

    algorithm: Literal["grpo", "rloo"] = "grpo"
    """TRL's trainer."""
    steps: int = Field(250, ge=1)
    """Policy updates."""
    problems_per_step: int = Field(128, ge=1)
    """Prompts in one update, over all processes."""
    rollouts: int = Field(4, ge=2)
    """Samples of each prompt, whose rewards are compared."""
    temperature: float = Field(1.0, gt=0)
    """Of the rollouts. Nothing else truncates their distribution."""
    max_tokens: int = Field(1024, ge=1)
    """The longest rollout, and the longest held-out trace."""
    learning_rate: float = Field(1e-6, gt=0)
    """AdamW's step size."""
    schedule: Literal["constant", "linear"] = "constant"
    """`linear` falls to zero at the last step."""
    kl: float = Field(0.001, ge=0)
    """The weight of the KL divergence from the starting model. 0 spares its copy in memory."""
    reward: str = "correct_and_format"
    """`correct_and_format` gives 0.9 for a correct answer and 0.1 for the format, and `correct` 1
    for a correct answer. Your own is `file.py:function`, in TRL's form."""
    lora: Lora | None = None
    """Train an adapter, not every weight. `{}` takes its defaults."""

    @field_validator("reward")
    @classmethod
    def _is_a_reward(cls, reward: str) -> str:
        if reward not in ("correct_and_format", "correct") and not is_plugin(reward):
            raise ValueError("give correct_and_format, correct, or file.py:function")
        return reward


class EvaluationConfig(Settings):
    every: int = Field(10, ge=1)
    """Steps between held-out tests. Each is followed by a checkpoint to resume from."""
    temperature: float = Field(1.0, ge=0)
    """0 is greedy."""
    thinking_budget: Annotated[int | None, Field(ge=1), ADDED] = None
    """As in `sampling`, for the held-out tests. Rollouts have none: the policy would be trained on
    closing tokens that it did not choose."""


class SftConfig(Settings):
    epochs: int = Field(5, ge=1)
    """Passes over the examples."""
    batch: int = Field(64, ge=1)
    """Examples in one update, over all processes."""
    learning_rate: float = Field(1e-5, gt=0)
    """AdamW's peak, after 10% of warm-up and before a cosine decay."""
    context: int = Field(2048, ge=2)
    """The most tokens in an example. A longer one is dropped from every arm, never cut."""
    lora: Lora | None = None
    """Train an adapter, which is merged before RL."""


class Retention(Settings):
    last: int = Field(1, ge=1)
    """How many of the newest checkpoints stay."""
    every: int | None = Field(None, ge=1)
    """Checkpoints at multiples of this step stay too."""


class Hardware(Settings):
    rollouts: Literal["auto", "transformers", "vllm", "server"] = "auto"
    """`vllm` is colocated with the trainer. `auto` takes it if it and a GPU are there."""
    url: str | None = Field(None, pattern=r"^https?://[^/@?]+$")
    """server: its address, such as `http://127.0.0.1:8000`."""
    server_gpus: int | None = Field(None, ge=1)
    """server: in place of `url`, start one for each training run, on so many further GPUs."""
    gpu_memory: float = Field(0.3, gt=0, lt=1)
    """vllm: its share of each GPU's memory."""
    eager: bool = False
    """vllm: turn off torch.compile and CUDA graphs."""
    micro_batch: int = Field(8, ge=1)
    """The most sequences in one backward pass of one process."""
    sampling_batch: int = Field(256, ge=1)
    """transformers: the most traces that one process generates together."""
    processes: int = Field(1, ge=1)
    """Over all machines, usually one for each GPU. More than one are started by accelerate."""
    fsdp: bool = False
    """Shard the model over the processes. Otherwise each holds a copy (DDP)."""
    machines: int = Field(1, ge=1)
    """How many nodes share the processes."""
    launcher: tuple[str, ...] = ()
    """A command that runs its arguments once on each machine: `[srun, --ntasks-per-node=1]`."""
    address: str | None = None
    """`HOST:PORT` at which several machines meet. By default this one, at a free port."""

    @property
    def gpus_per_machine(self) -> int:
        return self.processes // self.machines + (self.server_gpus or 0)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if (self.rollouts == "server") != bool(self.url or self.server_gpus):
            raise ValueError("give `rollouts: server` and `url` together, or it and `server_gpus`")
        if self.url and self.server_gpus:
            raise ValueError("give `url` for a server of your own, or `server_gpus`, not both")
        if self.processes % self.machines:
            raise ValueError("processes must be a multiple of machines")
        if (self.machines > 1) != bool(self.launcher):
            raise ValueError("give a launcher with several machines, and only then")
        if self.launcher and self.rollouts == "auto":
            raise ValueError("with a launcher, set `rollouts`: this machine cannot see the others")
        if self.fsdp and self.processes == 1:
            raise ValueError("fsdp needs two or more processes")
        if self.address and not self.address.rpartition(":")[2].isdecimal():
            raise ValueError("address must look like node1:29500")
        return self
