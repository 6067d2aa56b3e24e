"""Settings of the collaboration-gap study, and the conditions that they give."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from sotlab.engines.config import Sampling
from sotlab.plan.config import StudyConfig
from sotlab.plan.speakers import Name, SpeakerConfig, Speakers
from sotlab.runs.settings import Role, Settings
from sotlab.tasks.mazes.generators import MazeConfig, Split
from sotlab.tasks.mazes.maze import Maze

Control = Literal["mute", "stepwise", "whole", "opener", "hint"]
BLIND, HALF_MAP = "blind walk", "half-map planner"
MUTE, OPENER = "(mute)", "(fixed opener)"


class RelayConfig(Settings):
    strong: Name
    """The stronger speaker, who opens the game in priming and takes over in recovery."""
    weak: Name
    """The weaker speaker, who has the second seat, and the first whenever the stronger does not."""
    at: tuple[Annotated[int, Field(ge=2, multiple_of=2)], ...] = Field((2, 4, 6, 8), min_length=1)
    """The numbers of messages after which the first seat changes hands."""


class MazeStudyConfig(StudyConfig):
    speakers: Annotated[Speakers, Role.FIXED] = Field(min_length=1)
    """The players, by name. All are loaded together, and every ordered pair of them plays."""
    sampling: Annotated[Sampling, Role.FIXED] = Sampling(temperature=0.2, max_tokens=2048)
    """How the players sample their messages."""
    mazes: MazeConfig = MazeConfig()
    turns: int = Field(50, ge=2)
    """The maximum number of messages in a game. Machine moves need two for each step of the
    longest route, and fewer are refused."""
    moves: Annotated[Literal["free", "machine"], Role.FIXED] = "free"
    """How moves are read. With `free`, the judge extracts the agreed route. With `machine`, each
    message ends in a move such as `MOVE: down`."""
    judge: SpeakerConfig | None = None
    """The speaker who extracts the route, and who sees the dialogue but not the maze. By default it
    decodes greedily, for up to 2,048 tokens."""
    relay: RelayConfig | None = None
    """Add games in which a seat changes hands midway."""
    controls: tuple[Control, ...] = get_args(Control)
    """The control conditions. In `mute` a player has half the map and a partner who only agrees,
    and `stepwise` is the same with the whole map. In `whole` both partners see everything. With a
    relay, `opener` gives the weak pair a fixed first message, and `hint` gives it a line of
    advice."""
    published: dict[str, float] = {}
    """Published figures, by the name of the finding that they stand beside."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if (self.moves == "free") != (self.judge is not None):
            raise ValueError("give a `judge` for free moves, and none with `moves: machine`")
        if relay := self.relay:
            if relay.strong == relay.weak or not {relay.strong, relay.weak} <= self.speakers.keys():
                raise ValueError(f"a relay needs two of the speakers: {', '.join(self.speakers)}")
            if max(relay.at) >= self.turns:
                raise ValueError("relay.at must be below `turns`")
        return self


@dataclass(frozen=True)
class Condition:
    kind: str
    first: str
    second: str | None = None
    """None for a game alone."""
    whole: bool = False
    """Everybody sees the whole maze."""
    then: str | None = None
    at: int = 0
    """From this message on, `then` has the first seat."""

    @property
    def name(self) -> str:
        players = {"pair": f"{self.first} + {self.second}", "opener": self.then}
        who = (
            self.at if self.kind in ("priming", "recovery") else players.get(self.kind, self.first)
        )
        return f"{self.kind} {who}"

    def author(self, turn: int) -> str:
        if turn % 2:
            return self.second or self.first
        return self.then if self.then and turn >= self.at else self.first


def conditions(config: MazeStudyConfig) -> list[Condition]:
    names, found = list(config.speakers), list[Condition]()
    for name in names:
        found += [Condition("solo", name, whole=True), Condition("halves", name)]
        found += [Condition("mute", name, MUTE), Condition("stepwise", name, MUTE, whole=True)]
        found += [Condition("whole", name, name, whole=True)]
    found += [Condition("pair", a, b) for a, b in product(names, names)]
    if relay := config.relay:
        strong, weak = relay.strong, relay.weak
        found += [
            Condition("priming", strong, weak, then=weak, at=k) for k in sorted(set(relay.at))
        ]
        found += [
            Condition("recovery", weak, weak, then=strong, at=k) for k in sorted(set(relay.at))
        ]
        found += [Condition("opener", OPENER, weak, then=weak, at=2), Condition("hint", weak, weak)]
    always = ("solo", "halves", "pair", "priming", "recovery")
    return [own for own in found if own.kind in (*always, *config.controls)]


def views_of(split: Split, condition: Condition) -> Sequence[Maze]:
    """The halves are dealt at random, so the first seat's is no better than the second's."""
    return [split.maze] * (2 if condition.second else 1) if condition.whole else split.halves
