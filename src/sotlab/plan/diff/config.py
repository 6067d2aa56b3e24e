"""The settings of a diff."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from sotlab.engines.config import Sampling
from sotlab.features.config import SaeConfig
from sotlab.judging.config import JudgeConfig
from sotlab.plan.gates import GateConfig
from sotlab.plan.speakers import Name
from sotlab.runs.settings import Role, Settings

REPLY = "reply"
"""The gate that is open at every token of a reply."""
PROMPT_END = GateConfig(tokens="prompt", window=(-1, None))
_USUAL_GATES = {
    "prompt_end": PROMPT_END,
    "sentence_ends": GateConfig(only_at="sentence_ends"),
    "reasoning": GateConfig(tokens="reasoning"),
}


class CausalConfig(Settings):
    """The causal test, in which the shift is added to one model and taken from the other."""

    outcome: str | None = None
    """`accuracy` or one of the `metrics`. By default it is accuracy if the problems are graded, and
    otherwise the first metric."""
    layers: tuple[NonNegativeInt, ...] = ()
    """The layers to choose among. By default, those that end each quarter of the model."""
    gates: NonNegativeInt = 3
    """How many gates to try beside the whole reply. Those with most excess KL are taken."""
    doses: tuple[Annotated[float, Field(gt=0, allow_inf_nan=False)], ...] = (0.5, 1.5, 2, 3)
    """The multiples of the shift to try beside 1, at the best gate and layer."""
    problems: int = Field(128, ge=1)
    """The maximum number of problems on which each gate, layer and dose is tried."""


class DiffConfig(Settings):
    """What a diff reads and measures, beside its two models and their prompts."""

    replies: Annotated[Literal["trained", "base"] | None, Role.FIXED] = None
    """Whose replies both models read: `trained` or `base`. By default they are those in the file of
    prompts, and if it has none, the trained model's."""
    sampling: Annotated[Sampling, Role.FIXED] = Sampling(max_tokens=256)
    """How replies are sampled."""
    samples: int = Field(1, ge=1)
    """The number of replies that are generated for each problem."""
    raw: Annotated[bool, Role.FIXED] = False
    """Send a text prompt as it stands. Otherwise it is a user's turn, if either model has a chat
    template."""
    grader: str | None = None
    """A grader's name or `file.py:function`, for every row of `prompts`."""
    held_out: float = Field(0.5, gt=0, lt=1)
    """The share of the problems that take no part in any choice, and on which choices are
    tested."""
    gates: dict[Name, GateConfig] = _USUAL_GATES
    """Gates, by name, at which to measure the KL and the shift."""
    found_tokens: NonNegativeInt = 3
    """The most tokens that become gates as well. Those followed by most excess KL are taken."""
    judge: JudgeConfig | None = JudgeConfig()
    """The judge among whose labels the KL is shared out, or `null` for none."""
    codebook: str = "default"
    """The labels that it uses, as the name of a built-in codebook or a file."""
    sae: SaeConfig | None = None
    """An SAE of the base model's residual stream: its `folder`, or its `release` and `id`."""
    causal: CausalConfig | None = CausalConfig()
    """The causal test, or `null` for none. It needs graded problems or a metric."""
    block_tokens: int = Field(131_072, ge=1)
    """About how many tokens are read between two saves. The tokens that become gates are found in
    the first such block."""
    one_at_a_time: Annotated[bool | None, Role.EXECUTION] = None
    """Whether the two models take turns in memory. By default they do, unless both fit a GPU or are
    very small."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.sae and not self.sae.is_loaded:
            raise ValueError("sae: a diff trains none. Give its folder, or its release and id")
        for name, gate in self.gates.items():
            if gate.when:
                raise ValueError(
                    f"gates.{name}.when: a diff compares both models at the same tokens, which "
                    "the text alone must decide. Give tokens, only_at or window"
                )
            if name == REPLY or re.fullmatch(r"token-\d+", name):
                raise ValueError(f"gates: the diff uses the name {name!r} itself. Choose another")
        return self
