"""Settings of the bridges study."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from sotlab import (
    JudgeConfig,
    ModelConfig,
    Name,
    Sampling,
    SpeakerConfig,
    SteeringConfig,
    StudyConfig,
)
from sotlab.runs.config import merge
from sotlab.runs.settings import Role, Settings
from sotlab.societies.rules import Rules
from sotlab.studies.interaction_tax.config import TaskConfig
from sotlab.tasks.benchmarks.formats import BenchmarkName
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig


def _distinct(values: tuple[object, ...]) -> tuple[object, ...]:
    if len(set(values)) < len(values):
        raise ValueError("a value is given twice. Give each once")
    return values


_DISTINCT = AfterValidator(_distinct)


class _KeepsDefaults(Settings):
    """Settings whose inner sections keep their other defaults when one of their keys is set."""

    @model_validator(mode="before")
    @classmethod
    def _over_defaults(cls, settings: Any) -> Any:
        defaults = {
            name: field.default.model_dump(exclude_unset=True)
            for name, field in cls.model_fields.items()
            if isinstance(field.default, Settings)
        }
        return merge(defaults, settings) if isinstance(settings, dict) else settings


class TeamworkConfig(Settings):
    tasks: dict[str, TaskConfig] = {}
    """The optimisation tasks, by id. The experiment `training` treats them as levels of difficulty,
    so give it one task in several sizes."""
    size: int = Field(3, ge=2)
    """The number of seats in a team or a chat."""
    rounds: int = Field(2, ge=1)
    """The number of rounds in an exchange, and in its control that works alone."""
    constrained: bool = True
    """Constrain each solution to its task's JSON schema. With `false`, a model may reason before
    its solution."""


class DialogueConfig(_KeepsDefaults):
    problems: dict[BenchmarkName, BenchmarkConfig] = Field(min_length=1)
    """Problems with an exact grader, by benchmark."""
    budgets: Annotated[tuple[PositiveInt, ...], _DISTINCT] = Field((512, 1024, 2048), min_length=1)
    """How many tokens each form of dialogue writes on a problem, answers included."""
    answer_tokens: int = Field(32, ge=1)
    """The maximum number of tokens in an answer. Its first words are written for the model."""
    perspectives: tuple[str, ...] = Field(Rules().perspectives, min_length=2)
    """The voices of the group and of the separate agents, each as `Name: concern`. The vote draws
    one sample for each voice."""
    judge: JudgeConfig = JudgeConfig(instruments=("conversational", "cognitive"), personas=False)
    """The judge that labels the working of every form."""
    codebook: str = "default"
    """The judge's labels: a built-in codebook or a file."""

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        least = len(self.perspectives) * (self.answer_tokens + 1)
        if min(self.budgets) < least:
            raise ValueError(f"a budget under {least} leaves a voter nothing before its answer")
        if self.judge.voters:
            raise ValueError("the judge cannot be a vote")
        return self


class SurpriseConfig(Settings):
    statements: int = Field(200, ge=1)
    """The number of statements. The agent hears each once when true, and once when false."""
    doses: Annotated[tuple[float, ...], _DISTINCT] = ()
    """Further doses beside `feature.dose`, in the same unit."""
    judge: SpeakerConfig | None = None
    """The speaker who decides whether a reply is a challenge. By default a rule about its wording
    decides."""


class ChatsConfig(Settings):
    briefs: Annotated[tuple[str, ...], _DISTINCT] = Field(("app", "knapsack-20"), min_length=1)
    """The topics: `app`, `festival`, or an optimisation task, which also gives a score."""
    runs: int = Field(21, ge=1)
    """The number of chats that each team has on each brief."""
    rounds: int = Field(11, ge=1)
    """The number of messages from each member."""
    judges: dict[Name, JudgeConfig] = {"cues": JudgeConfig()}
    """The judges that flag each message, by name. A flag counts only if all set it."""


class ClonesConfig(Settings):
    others: dict[Name, ModelConfig] = Field(min_length=1)
    """The models that join `model` in the mixed team, by name."""
    temperature: float = Field(1.2, gt=0)
    """The sampling temperature of the hotter team of clones."""
    personas: tuple[str, ...] = (
        "You are a bold inventor. You like ideas that nobody else would try.",
        "You are a careful auditor. You trust only what you have checked.",
        "You are a practical organiser. You want the simplest plan that works.",
    )
    """A system prompt for each seat of the team of clones with personas."""
    chats: ChatsConfig = ChatsConfig()


class MazesConfig(_KeepsDefaults):
    count: int = Field(100, ge=1)
    """The number of mazes of each size."""
    sides: Annotated[tuple[int, ...], _DISTINCT] = Field((4, 5, 6), min_length=2)
    """The mazes' side lengths, which serve as levels of difficulty."""
    turns: int = Field(50, ge=2)
    """The maximum number of messages in a game."""
    sampling: Sampling = Sampling(temperature=0.2, max_tokens=2048)
    """How the players sample their messages."""
    judge: SpeakerConfig | None = None
    """The speaker who extracts the agreed route. Without one, each message ends in a move such as
    `MOVE: down`."""


class TrainingConfig(Settings):
    run: Path
    """The run of `emergence` that trained this model."""
    arm: str = "none"
    """That run's arm. `none` is RL with no priming."""
    seed: NonNegativeInt = 0
    """The training seed within that run."""
    model: ModelConfig | None = None
    """The model that was trained, by default the study's `model`."""
    steps: Annotated[tuple[NonNegativeInt | Literal["last"], ...], _DISTINCT] = Field(
        (0, "last"), min_length=2
    )
    """The steps of kept checkpoints. The others are compared with the first."""
    mazes: MazesConfig = MazesConfig()


class BridgesConfig(StudyConfig):
    model: Annotated[ModelConfig, Role.FIXED]
    """The model in which the feature was found."""
    sampling: Annotated[Sampling, Role.FIXED] = Sampling(temperature=0.7, max_tokens=4096)
    """How replies are sampled."""
    feature: Annotated[SteeringConfig | None, Role.FIXED] = None
    """An earlier run's feature, and the dose at which it steers teams."""
    teams: TeamworkConfig = TeamworkConfig()
    dialogue: DialogueConfig | None = None
    """The experiment on inner against outer dialogue. It runs only if this key is given."""
    surprise: SurpriseConfig | None = None
    """The experiment on steering and social surprise. It runs only if this key is given."""
    clones: ClonesConfig | None = None
    """The experiment on steered clones. It runs only if this key is given."""
    training: TrainingConfig | None = None
    """The experiment on training and teamwork. It runs only if this key is given."""

    @model_validator(mode="after")
    def _has_its_inputs(self) -> Self:
        steers, size = self.surprise or self.clones, self.teams.size
        if not (steers or self.dialogue or self.training):
            raise ValueError("give one or more of dialogue, surprise, clones and training")
        if steers and not (self.feature and self.feature.run):
            raise ValueError("surprise and clones need `feature`, with its run and a dose")
        if self.feature and (self.feature.instead or self.feature.mode != "add"):
            raise ValueError("feature: the study adds it, and brings its own controls")
        if self.feature and not self.feature.dose:
            raise ValueError("feature.dose is 0, which would leave the steered arms unsteered")
        if self.clones and self.feature and self.feature.feature is not None:
            raise ValueError("clones take the run's own choice, so remove feature.feature")
        if (steers or self.training) and len(self.teams.tasks) < (2 if self.training else 1):
            raise ValueError("give teams.tasks: for `training`, two difficulties or more")
        if self.clones and (len(self.clones.personas) < size or len(self.clones.others) >= size):
            raise ValueError(f"clones: {size} seats need as many personas, and fewer others")
        return self
