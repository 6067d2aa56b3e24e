"""Settings for the organism, for SFT and RL, and for the machines that they run on."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from sotlab.runs.plugins import is_plugin
from sotlab.runs.settings import ADDED, Settings

BUILT_IN_REWARDS = ("correct_and_format", "correct", "format")
Loss = Literal["dapo", "grpo", "dr_grpo", "bnpo", "cispo"]
_LOSS_NAMES = {"dapo": "DAPO", "grpo": "original GRPO", "dr_grpo": "Dr. GRPO"}
# TRL's settings that sotlab makes itself, and the key to use instead.
_TRL_SET_BY = {
    "beta": "rl.kl",
    "learning_rate": "rl.learning_rate",
    "loss_type": "rl.loss",
    "lr_scheduler_type": "rl.schedule",
    "max_completion_length": "rl.max_tokens",
    "max_steps": "rl.steps",
    "num_generations": "rl.rollouts",
    "per_device_train_batch_size": "hardware.micro_batch",
    "gradient_accumulation_steps": "rl.problems_per_step",
    "report_to": "trackers",
    "reward_weights": "rl.reward_weights",
    "seed": "seed",
    "temperature": "rl.temperature",
    "chat_template_kwargs": "the model's template_args",
}
# Resuming, the stored rollouts, or the agreement of sampler and trainer rest on the others.
_TRL_OWNED = re.compile(
    r"(vllm|fsdp|ddp|save|eval|logging|generation|deepspeed|hub|push_to|use_transformers)(_\w+)?"
    r"|use_(vllm|cpu)|top_[kp]|min_p|repetition_penalty|num_(iterations|train_epochs)|[bf]p?f?16"
    r"|steps_per_generation|shuffle_dataset|disable_(dropout|tqdm)|output_dir|run_name|data_seed"
    r"|model_init_kwargs|trust_remote_code|multi_objective_aggregation|gradient_checkpointing"
    r"|per_device_eval_batch_size|ignore_data_skip|resume_from_checkpoint|auto_find_batch_size"
)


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
    loss: Annotated[Loss, ADDED] = "dapo"
    """How GRPO weighs tokens. `dapo`, TRL's default, weighs all of a batch alike. The original
    `grpo` weighs each rollout alike."""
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
    reward: str | Annotated[tuple[str, ...], Field(min_length=1)] = "correct_and_format"
    """One reward, or a list that is summed. `correct` gives 1 for a correct answer, `format` 1 for
    the format, and `correct_and_format` 0.9 and 0.1. Your own is `file.py:function`, in TRL's
    form."""
    reward_weights: Annotated[tuple[float, ...], ADDED] = ()
    """One for each reward. By default, all are 1."""
    lora: Lora | None = None
    """Train an adapter, not every weight. `{}` takes its defaults."""
    trl: Annotated[dict[str, Any], ADDED] = {}
    """Further settings for TRL's GRPOConfig or RLOOConfig, such as `epsilon_high`."""

    @property
    def rewards(self) -> dict[str, str]:
        """By the name under which each is logged."""
        listed = [self.reward] if isinstance(self.reward, str) else self.reward
        short = [reward.rpartition(":")[2] for reward in listed]
        return dict(zip(short if len(set(short)) == len(short) else listed, listed, strict=True))

    @property
    def method(self) -> str:
        """The algorithm and its loss, in words."""
        loss = _LOSS_NAMES.get(self.loss, self.loss.upper())
        return f"GRPO with the {loss} loss" if self.algorithm == "grpo" else "RLOO"

    @property
    def can_go_on(self) -> bool:
        """Whether its first steps are the same whatever `steps` is."""
        is_share = 0 < self.trl.get("warmup_steps", 0) < 1 or self.trl.get("warmup_ratio")
        return self.schedule == "constant" and not is_share

    @property
    def identity(self) -> dict[str, Any]:
        """For a policy's key. A setting that earlier releases lacked is left out at its default."""
        fields = type(self).model_fields.items()
        unset = {
            k
            for k, field in fields
            if ADDED in field.metadata and getattr(self, k) == field.default
        }
        return self.model_dump(mode="json", exclude=unset)

    @field_validator("trl")
    @classmethod
    def _leaves_sotlab_its_own(cls, settings: dict[str, Any]) -> dict[str, Any]:
        for name in settings:
            if name in _TRL_SET_BY or _TRL_OWNED.fullmatch(name):
                fix = f"Use {_TRL_SET_BY[name]}" if name in _TRL_SET_BY else "Remove it"
                raise ValueError(f"sotlab sets {name} itself. {fix}")
        return settings

    @model_validator(mode="after")
    def _rewards_fit(self) -> Self:
        listed = [self.reward] if isinstance(self.reward, str) else self.reward
        if not all(reward in BUILT_IN_REWARDS or is_plugin(reward) for reward in listed):
            raise ValueError(f"reward: give {', '.join(BUILT_IN_REWARDS)}, or file.py:function")
        if len(self.rewards) < len(listed):
            raise ValueError("reward: one is named twice")
        if self.reward_weights and len(self.reward_weights) != len(listed):
            raise ValueError(f"reward_weights: give one for each of the {len(listed)} rewards")
        if self.algorithm == "rloo" and self.loss != "dapo":
            raise ValueError("loss is for grpo. RLOO has one of its own")
        return self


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
    optimizer: Annotated[bool, ADDED] = True
    """Keep the last trainer state, so that raising `rl.steps` goes on from it. It is twice the
    size of a checkpoint."""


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
