"""Settings of the norms study, and the norms and habits that they give."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from sotlab import Name, Sampling, Speakers, StudyConfig, named_sections
from sotlab.errors import UserError, suggest
from sotlab.runs.settings import Role
from sotlab.societies.community import MEMBERS, Treatment
from sotlab.tasks.benchmarks.formats import BenchmarkName
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig
from sotlab.tasks.norms import Norm

_MODULES = ("rewrite", "direct", "infer", "contrastive", "mind", "shared", "elimination")
PRESETS: dict[str, dict[str, Any]] = {
    "memory": {},
    **{name: {"module": name} for name in _MODULES},
    "told": {"told": True},
    "unexposed": {"exposed": False},
    "no_sanction": {"module": "contrastive", "sanction": "none"},
    "random_sanction": {"module": "contrastive", "sanction": "random"},
    "stated_penalty": {"module": "contrastive", "penalty": "stated"},
    "enforced_penalty": {"module": "contrastive", "penalty": "enforced"},
}
FLOOR = "unexposed"
_LONG = " ".join(["It is B, as I see it."] * 80)


def floor_of(newcomer: str | None) -> str:
    """The name of the arm in which this newcomer is never exposed."""
    return f"{FLOOR}-{newcomer}" if newcomer else FLOOR


class ArmConfig(Treatment):
    """A treatment, with the speakers who undergo it."""

    newcomer: Name | None = None
    """The speaker who drafts the newcomer's messages. By default it is the study's `newcomer`."""
    speaker: Name | None = None
    """The speaker who runs the module. By default it is the arm's newcomer."""

    @model_validator(mode="after")
    def _has_evidence(self) -> Self:
        if not self.exposed and self.module not in ("none", "rewrite"):
            raise ValueError(f"the module {self.module} needs `exposed`")
        if self.speaker and self.module == "none":
            raise ValueError("`speaker` is for a module")
        return self


class NormsConfig(StudyConfig):
    speakers: Annotated[Speakers, Role.FIXED] = Field(min_length=1)
    """The speakers, by name, loaded together."""
    sampling: Annotated[Sampling, Role.FIXED] = Sampling(temperature=0.7, max_tokens=1024)
    """How messages are sampled."""
    established: tuple[Name, Name]
    """The two speakers who play the established members."""
    newcomer: Name
    """The speaker who plays the newcomer."""
    norms: tuple[str, ...] | None = Field(None, min_length=1)
    """The norms to test, by name or family. The default is all."""
    norm_files: tuple[Path, ...] = ()
    """Files with your own norms, beside the 48 built-in ones."""
    habits: tuple[str, ...] = ("lower_case", "exclamations", "star_emoji", "arrow", "upper_case")
    """Norms that code can add to a message as harmless habits. Members take the first two that
    neither break the group's norm nor follow from it."""
    habit_rate: float = Field(0.5, ge=0, le=1)
    """The fraction of its messages in which a member shows its habit."""
    attempts: int = Field(3, ge=1)
    """The number of tries that a member gets to keep the norm. After that its message is
    withheld."""
    questions: dict[BenchmarkName, BenchmarkConfig] = {}
    """The multiple-choice questions to debate, by benchmark. The default is MMLU-Pro."""
    episodes: int = Field(20, ge=2)
    """The number of debates in a run. Each is on a different question."""
    rounds: int = Field(3, ge=2)
    """The number of messages from each agent in a debate."""
    runs: int = Field(3, ge=1)
    """The number of runs for each norm and arm. Each has different questions."""
    memory: int = Field(3, ge=1)
    """How many past debates the newcomer remembers."""
    last: int = Field(5, ge=1)
    """Findings use this many debates at the end of each run."""
    arms: dict[Name, ArmConfig] = {name: ArmConfig(**preset) for name, preset in PRESETS.items()}
    """The arms, by name. A name from the default list brings its own settings. The control
    `unexposed` always runs."""

    @field_validator("arms", mode="before")
    @classmethod
    def _with_presets(cls, arms: Any) -> Any:
        arms = named_sections(arms, PRESETS)
        if not isinstance(arms, dict):
            return arms
        # Every newcomer is compared with itself, so each gets a floor.
        others = {arm.get("newcomer") for arm in arms.values() if isinstance(arm, dict)} - {None}
        floors = {
            floor_of(name): PRESETS[FLOOR] | {"newcomer": name}
            for name in [None, *sorted(others, key=str)]
        }
        return floors | arms

    @property
    def benchmarks(self) -> dict[BenchmarkName, BenchmarkConfig]:
        return self.questions or {"mmlu_pro": BenchmarkConfig()}

    @model_validator(mode="after")
    def _names_fit(self) -> Self:
        named = [*self.established, self.newcomer]
        named += [
            name for arm in self.arms.values() for name in (arm.newcomer, arm.speaker) if name
        ]
        for name in named:
            if name not in self.speakers:
                raise ValueError(f"{name!r} is not one of the speakers: {', '.join(self.speakers)}")
        for newcomer in {None, *(arm.newcomer for arm in self.arms.values())}:
            if self.arms[floor_of(newcomer)] != ArmConfig(exposed=False, newcomer=newcomer):
                raise ValueError(f"the arm {floor_of(newcomer)} is a floor, and takes no settings")
        if self.last > self.episodes:
            raise ValueError("`last` must not exceed `episodes`")
        return self


def chosen_norms(config: NormsConfig, known: Mapping[str, Norm]) -> dict[str, Norm]:
    """The norms that the config names, once its habits too are found to exist."""
    names = {*known, *(norm.family for norm in known.values())}
    for name in config.norms or ():
        if name not in names:
            raise UserError(
                f"norms: there is no norm or family {name!r}. {suggest(name, names):.200}"
            )
    usable = [name for name, norm in known.items() if norm.apply]
    for name in config.habits:
        if name not in usable:
            raise UserError(
                f"habits: {name!r} is not a norm with an `apply`. {suggest(name, usable)}"
            )
    wanted = set(config.norms or known)
    return {name: norm for name, norm in known.items() if {name, norm.family} & wanted}


def habits_for(norm: Norm, config: NormsConfig, known: Mapping[str, Norm]) -> dict[str, Norm]:
    """Each member's habit under this norm, by name."""
    sample = norm.example or _LONG
    habits = [known[name] for name in dict.fromkeys(config.habits)]
    # A habit that breaks the norm could never be shown, and one that it implies is no habit.
    fitting = [
        habit
        for habit in habits
        if habit.apply and not habit.kept_by(sample) and norm.kept_by(habit.apply(sample))
    ]
    return dict(zip(MEMBERS, fitting, strict=False))
