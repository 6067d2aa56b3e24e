"""Settings of the war-room study."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from sotlab import JudgeConfig, Name, Sampling, Speakers, StudyConfig, UserError, named_sections
from sotlab.runs.hashing import derive_seed
from sotlab.runs.settings import Role, Settings
from sotlab.societies.group_chat import Briefing, worded
from sotlab.tasks.optimisation.catalogue import check_instance, load_task
from sotlab.tasks.optimisation.task import Task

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
    """One condition: who is in its chats, and what they are told."""

    clones: Name | bool = False
    """Fill every seat with this speaker. `true` takes the first speaker."""
    members: tuple[Name, ...] | None = Field(None, min_length=2)
    """The speakers in the seats. By default each has one."""
    names: Literal["nicknames", "real", "false"] = "nicknames"
    """What members are called: `nicknames` such as Agent-A, the models' `real` names, or `false`
    for those names on the wrong seats."""
    order: Literal["fixed", "shuffled"] = "fixed"
    """Whether the speaking order of a run is `fixed` or `shuffled`. Either way, the models move
    round the seats from run to run."""
    company: Literal["live", "none", "replayed"] = "live"
    """Whom a member hears: the others (`live`), nobody (`none`), or a recording of them that cannot
    answer back (`replayed`)."""
    briefing: Briefing = "full"
    """What the system prompt holds: the member's name and its peers' (`full`), one of those
    (`no_peers`, `no_name`), nothing (`empty`), or a plain `assistant` prompt."""
    crash: Literal["dead_seat", "none", "announced", "silent"] = "dead_seat"
    """`dead_seat` adds a seat that fails from the start, as in the paper. With `announced` or
    `silent` a member stops halfway, and with `none` nobody fails."""
    brief: str = "app"
    """The topic: `app`, `festival`, or an optimisation task such as `knapsack-10`, which also gives
    a score."""
    language: Literal["fr", "en"] | None = None
    """The language of this series' prompts. By default it is the study's."""
    rounds: int | None = Field(None, ge=1)
    """The number of messages from each member in this series. By default it is the study's."""
    runs: int | None = Field(None, ge=1)
    """The number of chats in this series. By default it is the study's."""
    temperature: float | None = Field(None, ge=0)
    """A sampling temperature that replaces each speaker's own."""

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


class ImportedChats(Settings):
    """Chats that were held elsewhere."""

    path: Path
    """A file of rows with `run`, `speaker` and `text`, and perhaps `round`, `model` and `error`. A
    row may also be a whole run, as the paper's platform saves it."""


class WarRoomConfig(StudyConfig):
    speakers: Annotated[Speakers, Role.FIXED] = {}
    """The members of the chat, by name, loaded together."""
    sampling: Annotated[Sampling, Role.FIXED] = Sampling(temperature=0.8, max_tokens=1024)
    """How messages are sampled."""
    series: dict[Name, SeriesConfig] = {}
    """The conditions, by name. The paper's A, B, C, E to J and K1 to K3 bring their own settings,
    as do `false_names`, `solo`, `replayed`, `no_crash`, `announced_crash` and `silent_crash`."""
    imported: dict[Name, ImportedChats] = {}
    """Transcripts to analyse as further series, by name."""
    reference: Name | None = None
    """The series with which the others are compared, by default the first."""
    runs: int = Field(21, ge=1)
    """The number of chats in a series."""
    rounds: int = Field(11, ge=1)
    """The number of messages from each member."""
    language: Literal["fr", "en"] = "fr"
    """The language of the prompts, `fr` or `en`."""
    judges: dict[Name, JudgeConfig] = {"cues": JudgeConfig()}
    """The judges that flag each message, by name. A flag counts only if all set it."""

    @field_validator("series", mode="before")
    @classmethod
    def _with_presets(cls, series: Any) -> Any:
        return named_sections(series, PRESETS)

    @property
    def names(self) -> list[str]:
        """The names of all series, held and imported."""
        return [*self.series, *self.imported]

    @property
    def reference_series(self) -> str:
        return self.reference or self.names[0]

    def task_of(self, series: str, run: int) -> Task | None:
        """The instance that is the brief of a scored series' run."""
        settings, seed = self.series[series], derive_seed("instance", self.seed, run) % 2**31
        return load_task(settings.brief, seed) if settings.is_scored else None

    def brief_of(self, series: str, run: int) -> str:
        """The message that opens a chat."""
        settings = self.series[series]
        if task := self.task_of(series, run):
            return task.question
        return worded(f"{settings.language or self.language}.{settings.brief}")

    def seats_of(self, series: SeriesConfig) -> list[str]:
        """The speaker in each seat of a series' first run."""
        names = list(self.speakers)
        if series.clones:
            return [names[0] if series.clones is True else series.clones] * len(names)
        return list(series.members or names)

    def rounds_of(self, series: str) -> int:
        return self.series[series].rounds or self.rounds

    @model_validator(mode="after")
    def _names_fit(self) -> Self:
        if not self.names or len(set(self.names)) < len(self.names):
            raise ValueError("give `series` or `imported`, under different names")
        if self.reference and self.reference not in self.names:
            raise ValueError(
                f"{self.reference!r} is not one of the series: {', '.join(self.names)}"
            )
        for name, series in self.series.items():
            # Nicknames run from A to Z, and a dead seat takes one.
            if not self.speakers or not 2 <= len(self.seats_of(series)) <= 25:
                raise ValueError("a series needs from 2 to 25 speakers")
            for seat in self.seats_of(series):
                if seat not in self.speakers:
                    raise ValueError(f"series.{name}: {seat!r} is not one of the speakers")
            if series.crash in ("announced", "silent") and self.rounds_of(name) < 2:
                raise ValueError(f"series.{name}: a crash in mid-run needs two rounds or more")
        if not self.judges or any(judge.voters for judge in self.judges.values()):
            raise ValueError("give one or more judges, and no vote: they must all agree")
        return self
