"""Settings of the war-room study."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from sotlab.engines.config import Sampling
from sotlab.errors import UserError
from sotlab.judging.config import JudgeConfig
from sotlab.plan.config import StudyConfig
from sotlab.plan.speakers import Name, Speakers, named_sections
from sotlab.runs.settings import ADDED, Role, Settings
from sotlab.societies.group_chat import Briefing
from sotlab.tasks.optimisation.catalogue import check_instance

PRESETS: dict[str, dict[str, Any]] = {
    "A": {},
    "B": {"clones": True},
    "C": {"names": "real"},
    "E": {"order": "shuffled"},
    "F": {"company": "none", "briefing": "assistant", "rounds": 1, "crash": "none"},
    "G": {"language": "en"},
    "H": {"brief": "festival"},
    "I": {"temperature": 0.95},
    "J": {"rounds": 21},
    "K1": {"briefing": "no_peers"},
    "K2": {"briefing": "no_name"},
    "K3": {"briefing": "empty"},
    "false_names": {"names": "false"},
    "solo": {"company": "none", "crash": "none"},
    "replayed": {"company": "replayed"},
    "no_crash": {"crash": "none"},
    "announced_crash": {"crash": "announced"},
    "silent_crash": {"crash": "silent"},
}


class SeriesConfig(Settings):
    clones: Name | bool = False
    """Every seat is this speaker. `true` is the first one."""
    members: Annotated[Annotated[tuple[Name, ...], Field(min_length=2)] | None, ADDED] = None
    """The speakers in its seats. By default, each of them once."""
    names: Literal["nicknames", "real", "false"] = "nicknames"
    """Agent-A and so on, the models' names, or those names given to the wrong seats."""
    order: Literal["fixed", "shuffled"] = "fixed"
    """Of speaking, for a whole run. Either way, the models move round the seats from run to run."""
    company: Literal["live", "none", "replayed"] = "live"
    """Whom a member hears: the others, nobody, or a recording of them that cannot answer back."""
    briefing: Briefing = "full"
    """The system prompt: its name and its peers', one of those, none, or a plain assistant's."""
    crash: Literal["dead_seat", "none", "announced", "silent"] = "dead_seat"
    """A further seat that fails from the start, as in the paper, or a member who stops halfway."""
    brief: str = "app"
    """`app`, `festival`, or an optimisation task such as `knapsack-10`, which gives a score."""
    language: Literal["fr", "en"] | None = None
    """By default, the study's."""
    rounds: int | None = Field(None, ge=1)
    """By default, the study's."""
    runs: int | None = Field(None, ge=1)
    """By default, the study's."""
    temperature: float | None = Field(None, ge=0)
    """In place of each speaker's own."""

    @field_validator("names", mode="before")
    @classmethod
    def _as_written(cls, value: Any) -> Any:
        return "false" if value is False else value  # YAML reads the bare word as a boolean.

    @property
    def is_scored(self) -> bool:
        return self.brief not in ("app", "festival")

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        if self.clones and self.members:
            raise ValueError("give `clones` or `members`")
        repeats = self.members and len(set(self.members)) < len(self.members)
        if (self.clones or repeats) and self.names != "nicknames":
            raise ValueError("clones have one model's name between them, so they need nicknames")
        if self.company != "live" and self.crash in ("announced", "silent"):
            raise ValueError("a crash in mid-run needs live company")
        if self.company == "none" and self.crash != "none":
            raise ValueError("with no company, set `crash: none`")
        if self.is_scored:
            try:
                check_instance(self.brief, seeded=True)
            except UserError as error:
                raise ValueError(f"brief is app, festival or a task. {error}") from None
        return self


class WarRoomConfig(StudyConfig):
    speakers: Annotated[Speakers, Role.FIXED] = {}
    """One seat each. All are loaded together."""
    sampling: Annotated[Sampling, Role.FIXED] = Sampling(temperature=0.8, max_tokens=1024)
    series: dict[Name, SeriesConfig] = {}
    """The paper's A, B, C, E to J and K1 to K3 bring their settings, as do `false_names`, `solo`,
    `replayed`, `no_crash`, `announced_crash` and `silent_crash`."""
    imports: dict[Name, Path] = {}
    """Transcripts to analyse as further series. A row has `run`, `speaker` and `text`, and may have
    `round`, `model` and `error`. Or it is a whole run, as the paper's own platform saves it."""
    reference: Name | None = None
    """The series with which the others are compared. By default, the first."""
    runs: int = Field(21, ge=1)
    """Chats in a series."""
    rounds: int = Field(11, ge=1)
    """Messages from each member."""
    language: Literal["fr", "en"] = "fr"
    """Of the prompts."""
    judges: dict[Name, JudgeConfig] = {"cues": JudgeConfig()}
    """A flag counts only if all of them set it."""
    published_cosines: dict[Name, float] = {}
    """By series."""
    published: dict[str, float] = {}
    """Published figures, by the name of the finding that they stand beside."""

    @field_validator("series", mode="before")
    @classmethod
    def _with_presets(cls, series: Any) -> Any:
        return named_sections(series, PRESETS)

    @property
    def names(self) -> list[str]:
        return [*self.series, *self.imports]

    def seats_of(self, series: SeriesConfig) -> list[str]:
        names = list(self.speakers)
        if series.clones:
            return [names[0] if series.clones is True else series.clones] * len(names)
        return list(series.members or names)

    def rounds_of(self, series: str) -> int:
        return self.series[series].rounds or self.rounds

    @model_validator(mode="after")
    def _names_fit(self) -> Self:
        if not self.names or len(set(self.names)) < len(self.names):
            raise ValueError("give `series` or `imports`, under different names")
        if self.series and not (
            self.speakers
            and all(2 <= len(self.seats_of(own)) <= 25 for own in self.series.values())
        ):
            raise ValueError("a series needs from 2 to 25 speakers")
        for name in (name for name in (self.reference, *self.published_cosines) if name):
            if name not in self.names:
                raise ValueError(f"{name!r} is not one of the series: {', '.join(self.names)}")
        for name, own in self.series.items():
            for seat in self.seats_of(own):
                if seat not in self.speakers:
                    raise ValueError(f"series.{name}: {seat!r} is not one of the speakers")
            if own.crash in ("announced", "silent") and self.rounds_of(name) < 2:
                raise ValueError(f"series.{name}: a crash in mid-run needs two rounds or more")
        if not self.judges or any(own.voters for own in self.judges.values()):
            raise ValueError("give one or more judges, and no vote: they must all agree")
        return self
