"""Settings of the interaction-tax study."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from sotlab import Name, Sampling, Speakers, StudyConfig, UserError, named_sections
from sotlab.runs.settings import Role, Settings
from sotlab.societies.catalogue import BUILT_IN, unread_rules
from sotlab.societies.protocols import ROUNDS
from sotlab.societies.rules import Rules
from sotlab.tasks.benchmarks.formats import BenchmarkName
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig
from sotlab.tasks.optimisation.catalogue import NAMED, check_instance

MIXED = "mixed"
ALL_LOGS = "all logs"
BUDGETS = ("tokens", "evaluations")


class TaskConfig(Settings):
    """The instances of one optimisation task."""

    count: int = Field(20, ge=1)
    """The number of instances, or of runs on the paper's one instance. Raising it keeps the earlier
    ones."""
    instances: Literal["generated", "paper"] = "generated"
    """`generated` makes seeded instances of the size in the task's id, and `paper` takes the
    paper's own."""


class ArmConfig(Rules):
    """A protocol with its rules."""

    protocol: str
    """The name of a built-in protocol, or your own as `file.py:function`. You can leave it out if
    the arm is named after its protocol."""
    teams: tuple[Name, ...] | None = Field(None, min_length=1)
    """The teams that play this arm, by default all."""
    settings: dict[str, Any] = {}
    """Keyword arguments for a protocol of your own."""

    @model_validator(mode="after")
    def _all_is_read(self) -> Self:
        if self.settings and self.protocol in BUILT_IN:
            raise ValueError("`settings` are for a protocol of your own")
        if unread := unread_rules(self.protocol, self):
            raise ValueError(f"the protocol {self.protocol} has no use for `{unread[0]}`")
        if self.protocol not in BUILT_IN:
            return self
        exchange, rounds = self.protocol == "exchange", self.rounds or ROUNDS.get(self.protocol, 1)
        merges = self.synthesis if exchange else self.synthesis is not False
        faults = {
            "only `exchange` can see critiques": self.sees == "critiques" and not exchange,
            "`critique` needs `sees: critiques`": self.critique != "vague"
            and self.protocol != "magicore"
            and self.sees != "critiques",
            "`from_round` is past the last round": self.from_round > rounds,
            "`lead` and `criterion` need a synthesis": (self.lead or self.criterion) and not merges,
        }
        for fault, applies in faults.items():
            if applies:
                raise ValueError(fault)
        return self

    @property
    def control(self) -> Self | None:
        """The arm that makes the same calls from the same first proposals, with no interaction."""
        if self.protocol == "exchange" and self.sees != "nothing":
            return self.model_copy(update={"sees": "nothing", "from_round": 1, "critique": "vague"})
        if self.protocol == "moa" and self.synthesis is not False:
            return self.model_copy(update={"synthesis": False, "lead": None, "criterion": ""})
        return None


class ImportedDebates(Settings):
    """Debates that were held elsewhere."""

    path: Path
    """A file or folder of debates: as Du et al.'s code writes them, as rows with `problem`,
    `agent`, `round`, `text` and `answer`, or as one chat of named agents per row."""
    grader: str
    """A task of `sotlab grade` that scores each turn, such as `math` or `choice`."""


class TeamsConfig(StudyConfig):
    speakers: Annotated[Speakers, Role.FIXED] = {}
    """The team members, by name, loaded together. The first stands for the paper's default
    model."""
    sampling: Annotated[Sampling, Role.FIXED] = Sampling(temperature=0.7, max_tokens=4096)
    """How replies are sampled."""
    team_size: int = Field(3, ge=2)
    """The number of seats in the teams that every run has: one team of copies for each speaker, and
    the team `mixed` of all speakers."""
    teams: dict[Name, Annotated[tuple[Name, ...], Field(min_length=2)]] = {}
    """Further teams, each a list of the speakers in its seats."""
    tasks: dict[str, TaskConfig] = {}
    """The optimisation tasks, by an id that holds the size, such as `tsp-20`."""
    problems: dict[BenchmarkName, BenchmarkConfig] = {}
    """Problems with an exact grader, by benchmark."""
    arms: dict[Name, ArmConfig] = {}
    """The protocols to play, by name. Unless listed, a control that works alone is added for
    `exchange`, and one that only selects for `moa`."""
    imported: dict[Name, ImportedDebates] = {}
    """Logs of debates to analyse, by name. They need no speakers, tasks or arms."""
    constrained: Annotated[bool, Role.FIXED] = True
    """Constrain each solution to its task's JSON schema. With `false`, a model may reason before
    its solution."""
    anchors: Literal["measured", "paper"] = "measured"
    """How quality is scaled. With `measured` it runs from a random solution (0) to the best known
    one (1). `paper` takes the paper's two scores instead, on those of its instances that have
    them."""
    most_samples: int = Field(32, ge=1)
    """The maximum number of independent samples that a control at equal budget may draw."""

    @field_validator("arms", mode="before")
    @classmethod
    def _named_by_protocol(cls, arms: Any) -> Any:
        names = [*BUILT_IN, *(arms if isinstance(arms, dict) else ())]
        return named_sections(arms, {name: {"protocol": name} for name in names})

    @cached_property
    def lineups(self) -> dict[str, tuple[str, ...]]:
        """Each team's members, before they rotate."""
        alone: dict[str, tuple[str, ...]] = {name: (name,) for name in self.speakers}
        return alone | ({MIXED: tuple(self.speakers)} if len(alone) > 1 else {}) | self.teams

    def seats(self, team: str, rotation: int) -> list[str]:
        """The speaker in each of the team's seats, once they have moved round so many places."""
        members = self.lineups[team]
        size = len(members) if team in self.teams else self.team_size
        return [members[(seat + rotation) % len(members)] for seat in range(size)]

    @cached_property
    def all_arms(self) -> dict[str, ArmConfig]:
        """The arms, with a twin for each whose control is not listed."""
        arms = dict(self.arms)
        for name, arm in self.arms.items():
            if arm.control and arm.control not in arms.values():
                twin = f"{name}-{'alone' if arm.protocol == 'exchange' else 'select'}"
                while twin in arms:
                    twin += "_"
                arms[twin] = arm.control
        return arms

    def control_of(self, name: str) -> str | None:
        """The name of the arm's control, if it has one."""
        wanted = self.all_arms[name].control
        return next((twin for twin, arm in self.all_arms.items() if arm == wanted), None)

    def arm_with(self, protocol: str, teams: Sequence[str]) -> str | None:
        """An arm of the protocol that all these teams play: its namesake, or the first by name."""
        names = [
            name
            for name, arm in self.all_arms.items()
            if arm.protocol == protocol
            and arm.synthesis is not False
            and all(name in self.arms_of(team) for team in teams)
        ]
        return min(names, key=lambda name: (name != protocol, name), default=None)

    def arms_of(self, team: str) -> list[str]:
        """The names of the arms that the team plays."""
        return [name for name, arm in self.all_arms.items() if team in (arm.teams or [team])]

    def talking_arms(self, team: str) -> list[str]:
        """The team's exchanges in which members see something of each other."""
        arms = {name: self.all_arms[name] for name in self.arms_of(team)}
        return [name for name, arm in arms.items() if arm.protocol == "exchange" and arm.control]

    @cached_property
    def planned_team(self) -> str:
        """The team that the question is about: one that talks, and by preference the mixed."""
        teams = sorted(self.lineups, key=lambda team: team != MIXED)
        return next(filter(self.talking_arms, teams), None) or next(filter(self.arms_of, teams))

    @model_validator(mode="after")
    def _names_fit(self) -> Self:
        if self.imported and not (self.speakers or self.arms or self.tasks or self.problems):
            return self
        for key in ("speakers", "arms"):
            if not getattr(self, key):
                raise ValueError(f"give `{key}` for teams to play, or only `imported` debates")
        if not self.tasks and not self.problems:
            raise ValueError("give `tasks` or `problems`")
        for name, task in self.tasks.items():
            try:
                instance = check_instance(name, seeded=task.instances == "generated")
            except UserError as error:
                raise ValueError(f"tasks: {error}") from None
            if task.instances == "paper" and instance not in NAMED.values():
                raise ValueError(f"tasks: the paper has no {name}. It has: {', '.join(NAMED)}")
        if len(self.speakers) > self.team_size and self.arms_of(MIXED):
            raise ValueError(f"team_size must be at least {len(self.speakers)}, to seat them all")
        if MIXED in self.speakers or self.teams.keys() & {MIXED, *self.speakers}:
            raise ValueError(f"speakers, teams and {MIXED!r} must all have different names")
        named = [name for seats in self.teams.values() for name in seats]
        named += [arm.lead for arm in self.arms.values() if arm.lead]
        for name in named:
            if name not in self.speakers:
                raise ValueError(f"{name!r} is not one of the speakers: {', '.join(self.speakers)}")
        for name, arm in self.arms.items():
            for team in arm.teams or self.lineups:
                if team not in self.lineups:
                    raise ValueError(f"{team!r} is not one of the teams: {', '.join(self.lineups)}")
                if arm.lead and arm.lead not in self.lineups[team]:
                    raise ValueError(
                        f"arms.{name}: its lead is not in the team {team}. Set `teams`"
                    )
        return self
