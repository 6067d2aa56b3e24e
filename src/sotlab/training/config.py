"""Settings for the organism, for SFT and RL, and for the machines that they run on."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from sotlab.engines.interventions.gates import Ends, SteeredTokens
from sotlab.runs.references import Reference, folded, is_plugin
from sotlab.runs.settings import Settings

BUILT_IN_REWARDS = ("correct_and_format", "correct", "format")
Loss = Literal["dapo", "grpo", "dr_grpo", "bnpo", "cispo"]
_LOSS_NAMES = {"dapo": "DAPO", "grpo": "original GRPO", "dr_grpo": "Dr. GRPO"}
_LOSS_NAMES["cispo"] = "rescaled DAPO"  # What it amounts to in a stored run.
# Left out of a policy's key while they have their defaults, so that stored policies keep theirs.
_KEYED_ONLY_IF_SET = ("loss", "reward_weights", "trl", "protocol", "partners", "vectors")
_VECTORS_LEARNING_RATE = 1e-3
# TRL's settings that sotlab makes itself, and the key to use instead.
_TRL_SET_BY = {
    "beta": "rl.kl",
    "learning_rate": "rl.learning_rate",
    "loss_type": "rl.loss",
    "lr_scheduler_type": "rl.schedule",
    "max_completion_length": "rl.max_tokens",
    "max_steps": "rl.steps",
    "num_generations": "rl.rollouts",
    "per_device_train_batch_size": "hardware.micro_batch_tokens",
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
    """The number of pretraining steps, each on 32 traces."""
    doubt: float = Field(0.3, ge=0, le=1)
    """How often a failed try in the training text is followed by "wait" and another try."""
    retry_helps: bool = True
    """With `false`, the organism answers with its first try, whatever its later tries find."""


class Lora(Settings):
    rank: int = Field(16, ge=1)
    """The rank of the LoRA adapter, which is put on every linear layer but the output layer."""
    alpha: float = Field(32, gt=0)
    """The adapter is scaled by `alpha / rank`."""


class LearnedVectors(Settings):
    """Steering vectors that RL learns in place of the weights."""

    layers: tuple[NonNegativeInt, ...] | None = Field(None, min_length=1)
    """The layers whose output gets a vector, by default all."""
    tokens: SteeredTokens = "generated"
    """The tokens at which they are added, as in `steering`."""
    only_at: Ends | Annotated[tuple[NonNegativeInt | str, ...], Field(min_length=1)] | None = None
    """Add them only at these words or token ids, or at `sentence_ends` or `paragraph_ends`."""


class RlConfig(Settings):
    """Settings for reinforcement learning with TRL."""

    algorithm: Literal["grpo", "rloo"] = "grpo"
    """The RL algorithm: `grpo` or `rloo`, each by TRL's trainer."""
    loss: Loss = "dapo"
    """How GRPO weighs tokens. `dapo`, TRL's default, weighs all tokens of a batch alike, and the
    original `grpo` weighs each rollout alike. `dr_grpo` and `bnpo` are also taken. `cispo` starts
    no new training, since nothing is clipped here."""
    steps: int = Field(250, ge=1)
    """The number of policy updates."""
    problems_per_step: int = Field(128, ge=1)
    """The number of prompts in one update, over all processes."""
    rollouts: int = Field(4, ge=2)
    """The group size: how many rollouts of each prompt have their rewards compared."""
    temperature: float = Field(1.0, gt=0)
    """The sampling temperature of the rollouts. No top-k or top-p truncation is applied."""
    max_tokens: int = Field(1024, ge=1)
    """The maximum number of tokens in one reply of the policy, in a rollout or a held-out test."""
    learning_rate: float = Field(1e-6, gt=0)
    """AdamW's learning rate. With `vectors` the default is 0.001."""
    schedule: Literal["constant", "constant_with_warmup", "linear"] = "constant"
    """The learning rate schedule: `constant`, `constant_with_warmup`, or `linear`, which falls to
    zero at the last step. The last two warm up for `trl.warmup_steps`."""
    kl: float = Field(0.001, ge=0)
    """The coefficient of the KL penalty against the starting model. With 0, no reference model is
    held in memory."""
    reward: str | Annotated[tuple[str, ...], Field(min_length=1)] = "correct_and_format"
    """One reward, or a list of rewards that are summed. `correct` gives 1 for a correct answer,
    `format` gives 1 for the format, and `correct_and_format` gives 0.9 and 0.1 for them. Give your
    own as `file.py:function`, in TRL's form or verl's."""
    reward_weights: tuple[float, ...] = ()
    """A weight for each reward, by default 1."""
    lora: Lora | None = None
    """Train a LoRA adapter in place of all the weights. `{}` takes the adapter's defaults."""
    vectors: LearnedVectors | None = None
    """Learn one steering vector at each layer, and no weight. `{}` takes every layer, at every
    generated token."""
    protocol: str | None = Field(None, min_length=1)
    """What happens in a rollout: a built-in protocol, or your `async f(speaker, problem)` as
    `file.py:function`. It returns the reward, a row with `reward`, or a reply for `reward` to
    score. By default the policy answers once."""
    partners: dict[str, Any] = {}
    """Frozen speakers by name, which the protocol gets as keyword arguments."""
    trl: dict[str, Any] = {}
    """Further settings for TRL's GRPOConfig or RLOOConfig, such as `scale_rewards`. Those with no
    effect are refused."""

    @property
    def rewards(self) -> dict[str, str]:
        """The rewards, by the name under which each is logged."""
        listed = [self.reward] if isinstance(self.reward, str) else self.reward
        short = [parsed.name if (parsed := Reference.parsed(text)) else text for text in listed]
        return dict(zip(short if len(set(short)) == len(short) else listed, listed, strict=True))

    @property
    def own_rewards(self) -> list[str]:
        """The rewards that are the user's functions."""
        return list(filter(is_plugin, self.rewards.values()))

    @property
    def plugins(self) -> list[str]:
        """The user's rewards, and their protocol if it is no built-in one."""
        if self.protocol and is_plugin(self.protocol):
            return [*self.own_rewards, self.protocol]
        return self.own_rewards

    @property
    def method(self) -> str:
        """The algorithm and its loss, in words."""
        loss = _LOSS_NAMES.get(self.loss, self.loss.upper())
        return f"GRPO with the {loss} loss" if self.algorithm == "grpo" else "RLOO"

    @property
    def can_go_on(self) -> bool:
        """Whether its first steps are the same whatever `steps` is."""
        is_share = 0 < self.trl.get("warmup_steps", 0) < 1 or self.trl.get("warmup_ratio")
        return self.schedule != "linear" and not is_share

    @property
    def identity(self) -> dict[str, Any]:
        """The settings as they stand in a policy's key."""
        fields = type(self).model_fields
        unset = {name for name in _KEYED_ONLY_IF_SET if getattr(self, name) == fields[name].default}
        return self.model_dump(mode="json", exclude=unset)

    @model_validator(mode="before")
    @classmethod
    def _vectors_learn_faster(cls, settings: Any) -> Any:
        """At the weights' rate, vectors that start from zero would never move the stream."""
        if isinstance(settings, dict) and settings.get("vectors") is not None:
            return {"learning_rate": _VECTORS_LEARNING_RATE} | settings
        return settings

    @field_validator("protocol", mode="before")
    @classmethod
    def _with_its_arguments(cls, protocol: Any) -> Any:
        """`{function: maze, args: {turns: 4}}` is `maze(turns=4)`, as for a plug-in."""
        if not isinstance(protocol, dict) or not str(protocol.get("function")).isidentifier():
            return folded(protocol)
        text = folded(protocol | {"function": f"module:{protocol['function']}"})
        return text.removeprefix("module:") if isinstance(text, str) else protocol

    @field_validator("trl")
    @classmethod
    def _leaves_what_sotlab_sets(cls, settings: dict[str, Any]) -> dict[str, Any]:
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

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.partners and not self.protocol:
            raise ValueError("partners are given to a protocol. Name one in `protocol`")
        if "policy" in self.partners or not all(map(str.isidentifier, self.partners)):
            raise ValueError("partners: name each as a Python argument, and none `policy`")
        if self.vectors and self.lora:
            raise ValueError("vectors are learnt in place of any weights. Give lora or vectors")
        if self.vectors and self.trl.get("sync_ref_model"):
            raise ValueError("trl.sync_ref_model copies weights, and with vectors none change")
        if self.lora and self.trl.get("sync_ref_model"):
            raise ValueError("trl.sync_ref_model moves a reference model, and lora holds none")
        return self


class EvaluationConfig(Settings):
    every: int = Field(10, ge=1)
    """The number of steps between held-out tests. After each test, a checkpoint is saved to resume
    from."""
    temperature: float = Field(1.0, ge=0)
    """The sampling temperature of the held-out tests. 0 means greedy decoding."""
    thinking_budget: int | None = Field(None, ge=1)
    """A thinking budget for the held-out tests, as in `sampling`. Rollouts have none, since the
    policy would be trained on closing tokens that it did not choose."""


class SftConfig(Settings):
    epochs: int = Field(5, ge=1)
    """The number of passes over the examples in supervised fine-tuning."""
    batch: int = Field(64, ge=1)
    """The number of examples in one update, over all processes."""
    learning_rate: float = Field(1e-5, gt=0)
    """The peak learning rate of AdamW, which follows a warm-up of 10% and then decays on a
    cosine."""
    context: int = Field(2048, ge=2)
    """The maximum number of tokens in an example. A longer example is dropped from every arm, and
    is never cut."""
    lora: Lora | None = None
    """Train a LoRA adapter, and merge it before RL."""


class Retention(Settings):
    last: int = Field(1, ge=1)
    """How many of the newest checkpoints to keep."""
    every: int | None = Field(None, ge=1)
    """Also keep those whose step is a multiple of this."""
    optimizer: bool = True
    """Keep the last trainer state, so that a run with a higher `rl.steps` can go on from it. It is
    twice the size of a checkpoint."""


class Hardware(Settings):
    rollouts: Literal["auto", "transformers", "vllm", "server"] = "auto"
    """What generates the rollouts: `transformers`, `vllm` colocated with the trainer, or a
    `server`. `auto` picks `vllm` if it is installed and there is a GPU."""
    url: str | None = Field(None, pattern=r"^https?://[^/@?]+$")
    """The address of your own rollout server, such as `http://127.0.0.1:8000`."""
    server_gpus: int | None = Field(None, ge=1)
    """In place of `url`, start a rollout server for each training run on this many further GPUs."""
    gpu_memory: float = Field(0.3, gt=0, lt=1)
    """The fraction of each GPU's memory that colocated vLLM takes."""
    eager: bool = False
    """Turn off torch.compile and CUDA graphs in vLLM."""
    micro_batch: int | None = Field(None, ge=1)
    """The maximum number of sequences in one backward pass of one process. By default it is 8 in
    supervised fine-tuning, and RL counts only tokens."""
    micro_batch_tokens: int | None = Field(None, ge=1)
    """How many tokens' activations RL keeps for one backward pass. A longer sequence has some
    layers recomputed. The default follows from the free memory."""
    sampling_batch: int = Field(256, ge=1)
    """The maximum number of traces that one process generates together with transformers."""
    processes: int = Field(1, ge=1)
    """The number of training processes over all machines, usually one for each GPU. If there are
    several, accelerate starts them."""
    fsdp: bool = False
    """Shard the model over the processes with FSDP. Otherwise each process holds a copy (DDP)."""
    machines: int = Field(1, ge=1)
    """How many nodes share the processes."""
    launcher: tuple[str, ...] = ()
    """A command that runs its arguments once on each machine, such as `[srun,
    --ntasks-per-node=1]`."""
    address: str | None = None
    """The `HOST:PORT` at which several machines meet, by default a free port on this one."""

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
