"""Settings of the collaboration-gap study."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from sotlab.engines.config import Sampling
from sotlab.runs.settings import Role, Settings
from sotlab.studies.speakers import Name, SpeakerConfig, Speakers
from sotlab.studies.study import StudyConfig
from sotlab.tasks.mazes.generators import MazeConfig

Control = Literal["mute", "stepwise", "whole", "opener", "hint"]


class RelayConfig(Settings):
    strong: Name
    """The speaker who opens, in priming, or who takes over, in recovery."""
    weak: Name
    """The speaker in the other seat, and in both before or after."""
    at: tuple[Annotated[int, Field(ge=2, multiple_of=2)], ...] = Field((2, 4, 6, 8), min_length=1)
    """K: after how many messages the first seat changes hands."""


class MazeStudyConfig(StudyConfig):
    speakers: Annotated[Speakers, Role.FIXED] = Field(min_length=1)
    """By name. All are loaded together, and every ordered pair of them plays."""
    sampling: Annotated[Sampling, Role.FIXED] = Sampling(temperature=0.2, max_tokens=2048)
    mazes: MazeConfig = MazeConfig()
    turns: int = Field(50, ge=2)
    """The most messages in a game."""
    moves: Annotated[Literal["free", "machine"], Role.FIXED] = "free"
    """`free`: the judge extracts the agreed route. `machine`: messages end in `MOVE: down`."""
    judge: SpeakerConfig | None = None
    """Reads the dialogue and not the maze. By default greedy, with up to 2,048 tokens."""
    relay: RelayConfig | None = None
    """Hand a seat over in mid-game."""
    controls: tuple[Control, ...] = get_args(Control)
    """`mute`: a half map, and a partner who only agrees. `stepwise`: the same with the whole map.
    `whole`: a pair that both see everything. With a relay, `opener`: a fixed first message, and
    `hint`: a line of advice."""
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
