"""What the page sends: a setting, and the things to do with it."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, StringConstraints, field_validator

from sotlab.engines.calls import Prompt
from sotlab.engines.config import Sampling
from sotlab.features.doses import DoseUnit
from sotlab.plan.gates import GateConfig
from sotlab.plan.speakers import Name
from sotlab.runs.config import validate
from sotlab.runs.settings import Settings

Arm = Literal["plain", "steered", "random"]
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Source(Settings):
    """A direction in the residual stream: an SAE's feature, or else a vector."""

    name: str
    """The name of the SAE or of the vector."""
    feature: NonNegativeInt | None = None
    digest: str | None = None
    """The digest on its card. With it, nothing else of the same name can take its place."""


class Term(Source):
    """One of the directions that a setting adds up, with its dose."""

    dose: float
    unit: DoseUnit | None = None


class Probed(Source):
    """A direction to read."""

    layer: NonNegativeInt | None = None
    """Where a vector is read, by default at the steered layer. A feature has its SAE's layer."""


class Condition(Probed):
    """A direction whose reading opens the gate."""

    above: float = 0


class Setting(Settings):
    """All that a study has to repeat."""

    directions: tuple[Term, ...] = Field((), max_length=16)
    """The directions whose sum is added to the residual stream."""
    layer: NonNegativeInt = 0
    gate: GateConfig = GateConfig()
    when: Condition | None = None
    system: str = ""
    temperature: float | None = None
    max_tokens: int | None = None

    @field_validator("gate")
    @classmethod
    def _names_no_file(cls, gate: GateConfig) -> GateConfig:
        if gate.when:
            raise ValueError("the page names its probe in `when`, among the directions at hand")
        return gate

    def sampling(self, usual: Sampling) -> Sampling:
        changes = self.model_dump(include={"temperature", "max_tokens"}, exclude_none=True)
        return validate(Sampling, usual.model_dump(exclude_defaults=True) | changes, "Sampling")


class Trial(Settings):
    """One prompt under a setting."""

    setting: Setting = Setting()
    prompt: str = Field(min_length=1)
    draw: NonNegativeInt = 0
    """Decides the sampling seed, which the arms share, and the random direction."""
    probe: Probed | None = None
    control: Literal["direction", "gate"] = "direction"
    """What the control draws at random. Only a gate that a probe opens can be drawn."""

    def as_prompt(self, is_raw: bool) -> Prompt:
        if is_raw:
            return self.prompt
        user = {"role": "user", "content": self.prompt}
        system = {"role": "system", "content": self.setting.system}
        return [system, user] if self.setting.system else [user]


class Place(Settings):
    """A token of a trial's prompt or of one of its replies."""

    trial: Trial
    sae: str
    arm: Arm = "plain"
    reply_ids: tuple[NonNegativeInt, ...] = ()
    position: NonNegativeInt
    """The token's position, counted from the prompt's first token."""
    rate: float = Field(0, ge=0, le=1)
    """How often the control's random gate opened, if it had one."""


class StoppedReply(Settings):
    """What the page has of a reply that was stopped."""

    trial: Trial
    arm: Arm
    ids: tuple[NonNegativeInt, ...] = Field(min_length=1)
    opened: tuple[bool, ...] = ()
    """Where a probe opened the gate, if the engine said so as it wrote."""
    rate: float = Field(0, ge=0, le=1)


class Search(Settings):
    """A search among an SAE's features."""

    sae: str
    query: str = Field("", max_length=200)


class Pairs(Settings):
    """Pasted pairs, and a name for their vector."""

    name: Annotated[Name, Field(max_length=40)]
    text: str
    replaces: str | None = None
    """The digest of the vector that has this name, if these are its pairs, edited."""


class StudyRequest(Settings):
    """A setting to write out as a study, with what to test it on."""

    setting: Setting
    problems: Literal["run", "countdown", "gsm8k", "own"] = "countdown"
    prompts: tuple[Words, ...] = ()
    """The user's prompts, for `problems: own`."""
    words: tuple[Words, ...] = ()
    """Words to count in the replies, in place of the run's target or the surprise markers."""
