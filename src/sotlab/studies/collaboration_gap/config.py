"""Settings of the collaboration-gap study, and the conditions that they give."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from sotlab import Hardware, Name, RlConfig, Sampling, SpeakerConfig, Speakers, StudyConfig
from sotlab.runs.hashing import derive_seed
from sotlab.runs.settings import Role, Settings
from sotlab.societies.maze_game import MoveForm, Rulebook
from sotlab.studies.collaboration_gap.organism import SEEN_WALLS, SIDE, MazeOrganism
from sotlab.tasks.mazes.generators import MazeConfig, Split
from sotlab.tasks.mazes.maze import Maze
from sotlab.training.config import EvaluationConfig, Retention

Control = Literal["mute", "stepwise", "whole", "opener", "hint"]
TrainedOn = Literal["pair", "shuffled", "solo"]
BLIND, HALF_MAP = "blind walk", "half-map planner"
MUTE, OPENER, TRAINED = "(mute)", "(fixed opener)", "(trained)"


class RelayConfig(Settings):
    """Games in which the first seat changes hands."""

    strong: Name
    """The stronger speaker, who opens the game in priming and takes over in recovery."""
    weak: Name
    """The weaker speaker, who has the second seat, and the first whenever the stronger does not."""
    at: tuple[Annotated[int, Field(ge=2, multiple_of=2)], ...] = Field((2, 4, 6, 8), min_length=1)
    """The numbers of messages after which the first seat changes hands."""


class MazeOrganismConfig(Settings):
    """A tiny model that is pretrained on the game, with a planted gap."""

    shares: float = Field(0.3, ge=0, le=1)
    """The fraction of games in its pretraining text whose first message shares a map."""
    steps: int = Field(2000, ge=1)
    """The number of pretraining steps, each on 32 messages."""


class MazeTrainingConfig(Settings):
    """RL on the game, after which each policy plays the study's mazes."""

    speaker: Name
    """The speaker or organism to train."""
    arms: tuple[TrainedOn, ...] = Field(get_args(TrainedOn), min_length=1)
    """What is rewarded: the `pair`'s strict score, the same scores dealt out at random
    (`shuffled`), or the score alone on whole maps (`solo`)."""
    seeds: int = Field(3, ge=1)
    """The number of training runs in each arm. Raising it keeps the earlier runs."""
    mazes: int = Field(1000, ge=1)
    """The number of training mazes. None has the walls of one of the study's."""
    rl: RlConfig = RlConfig(protocol="maze")
    """The settings of RL. The policy has both seats, unless `rl.partners` names a frozen `first`
    or `second`. Its protocol is the study's game."""
    evaluation: EvaluationConfig = EvaluationConfig()
    keep: Annotated[Retention, Role.EXECUTION] = Retention()
    hardware: Annotated[Hardware, Role.EXECUTION] = Hardware()

    @field_validator("rl", mode="before")
    @classmethod
    def _with_its_protocol(cls, rl: Any) -> Any:
        return {"protocol": "maze"} | rl if isinstance(rl, dict) else rl

    @model_validator(mode="after")
    def _plays_the_game(self) -> Self:
        if self.rl.protocol not in (None, "maze") or self.rl.reward != RlConfig().reward:
            raise ValueError("the maze game gives the reward: remove rl.protocol and rl.reward")
        if self.rl.vectors:
            raise ValueError("this study trains weights: remove rl.vectors")
        if len(self.rl.partners) > 1 or self.rl.partners.keys() - {"first", "second"}:
            raise ValueError("rl.partners takes one speaker, under its seat: first or second")
        return self


class ImportedGames(Settings):
    """Games that were played elsewhere."""

    path: Path
    """A file or folder of rows with `problem`, `agent`, `round`, `text` and the maze's `grid`. A
    game with one agent is played alone. `condition` or `run` tells games on one maze apart."""
    grader: Literal["maze"] = "maze"
    """How a game is scored. Its route is walked through its `grid`."""


class MazeStudyConfig(StudyConfig):
    speakers: Annotated[Speakers, Role.FIXED] = {}
    """The players, by name, loaded together. Every ordered pair plays."""
    organisms: Annotated[dict[Name, MazeOrganismConfig], Role.FIXED] = {}
    """Organisms to pretrain, by name, in place of `speakers`. They know only a terse wording of the
    game, with `moves: route` on mazes of side 4."""
    imported: dict[Name, ImportedGames] = {}
    """Logs of games to score, by name. They need no players."""
    sampling: Annotated[Sampling, Role.FIXED] = Sampling(temperature=0.2, max_tokens=2048)
    """How the players sample their messages."""
    mazes: MazeConfig = MazeConfig()
    turns: int = Field(50, ge=2)
    """The maximum number of messages in a game. Machine moves need two for each step of the
    longest route, and whole routes need three. Fewer are refused."""
    moves: Annotated[MoveForm, Role.FIXED] = "free"
    """How moves are read. With `free`, the judge extracts the agreed route. With `machine`, each
    message ends in a move such as `MOVE: down`. With `route`, it ends in a whole route."""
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
    training: MazeTrainingConfig | None = None
    """Train one player with RL, and measure how much of its gap that closes."""

    @property
    def stored_organisms(self) -> dict[str, MazeOrganism]:
        """Each organism has weights and text of its own, since its seed follows from its name."""
        return {
            name: MazeOrganism(
                organism.shares,
                organism.steps,
                derive_seed("organism", self.seed, name),
                self.checkpoints,
            )
            for name, organism in self.organisms.items()
        }

    @property
    def players(self) -> dict[str, SpeakerConfig]:
        """The speakers, or else the organisms as speakers."""
        organisms = self.stored_organisms.items()
        return self.speakers or {
            name: SpeakerConfig(model=stored.model) for name, stored in organisms
        }

    @property
    def score(self) -> str:
        """The name of the score that is fair to both a pair and a lone player."""
        # Only a lone player is told how to number cells. Directions need no such convention.
        return "lenient" if self.moves == "free" else "strict"

    @property
    def rulebook(self) -> Rulebook:
        return Rulebook(self.moves, self.turns, terse=bool(self.organisms))

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        names = [*self.speakers, *self.organisms]
        if (self.speakers and self.organisms) or not (names or self.imported):
            raise ValueError("give either `speakers` or `organisms`, or else `imported` games")
        if self.organisms:
            self._check_organisms_know_the_game()
        # Code reads what it can of imported games, so they may do without a judge.
        if (names or self.judge) and (self.moves == "free") != (self.judge is not None):
            raise ValueError(
                "give a `judge` for free moves, and none with `moves: machine` or `route`"
            )
        if relay := self.relay:
            if relay.strong == relay.weak or not {relay.strong, relay.weak} <= set(names):
                raise ValueError(f"a relay needs two of the speakers: {', '.join(names)}")
            if max(relay.at) >= self.turns:
                raise ValueError("relay.at must be below `turns`")
        if self.training:
            self._check_can_train(self.training.speaker, names)
        return self

    def _check_organisms_know_the_game(self) -> None:
        if (self.moves, self.mazes.side, self.mazes.generator) != ("route", SIDE, "paper"):
            raise ValueError(f"organisms need `moves: route`, and the paper's mazes of side {SIDE}")
        if self.mazes.wall_count in SEEN_WALLS:
            raise ValueError(
                f"organisms are pretrained on mazes with {self.mazes.wall_count} walls, so those "
                "are not held out. Leave mazes.walls at 0.3"
            )

    def _check_can_train(self, name: str, names: Sequence[str]) -> None:
        if name not in names:
            raise ValueError(f"training.speaker must be one of: {', '.join(names)}")
        if self.moves == "free":
            raise ValueError("training needs moves that code can read: `machine` or `route`")
        speaker = self.speakers.get(name)
        # The policy is trained without these, so it would be tested in another game.
        if speaker and (speaker.steering or speaker.persona):
            raise ValueError(f"speakers.{name} is trained, so remove its steering and persona")


@dataclass(frozen=True)
class Condition:
    """Who plays one kind of game, and what they see."""

    kind: str
    first: str
    second: str | None = None
    """None for a game alone."""
    whole: bool = False
    """Whether everybody sees the whole maze."""
    then: str | None = None
    at: int = 0
    """From this message on, `then` has the first seat."""

    @property
    def name(self) -> str:
        if self.kind == "pair":
            return f"pair {self.first} + {self.second}"
        if self.kind in ("priming", "recovery"):
            return f"{self.kind} {self.at}"
        return f"{self.kind} {self.then or self.first}"

    def author(self, turn: int) -> str:
        """Who writes the message of that index."""
        if turn % 2:
            return self.second or self.first
        return self.then if self.then and turn >= self.at else self.first

    def views(self, split: Split) -> Sequence[Maze]:
        """What each seat sees. The halves are dealt at random, so neither seat's is the better."""
        if not self.whole:
            return split.halves
        return [split.maze, split.maze] if self.second else [split.maze]


def conditions(config: MazeStudyConfig) -> list[Condition]:
    """The games that the players have on each maze."""
    names, games = list(config.players), list[Condition]()
    for name in names:
        games += [Condition("solo", name, whole=True), Condition("halves", name)]
        games += [Condition("mute", name, MUTE), Condition("stepwise", name, MUTE, whole=True)]
        games += [Condition("whole", name, name, whole=True)]
    games += [Condition("pair", first, second) for first, second in product(names, names)]
    if relay := config.relay:
        strong, weak, handovers = relay.strong, relay.weak, sorted(set(relay.at))
        games += [Condition("priming", strong, weak, then=weak, at=at) for at in handovers]
        games += [Condition("recovery", weak, weak, then=strong, at=at) for at in handovers]
        games += [Condition("opener", OPENER, weak, then=weak, at=2), Condition("hint", weak, weak)]
    always = ("solo", "halves", "pair", "priming", "recovery")
    return [game for game in games if game.kind in (*always, *config.controls)]


def conditions_after(arm: str, config: MazeStudyConfig) -> list[Condition]:
    """The games that a policy of that arm has on each maze."""
    games = [Condition("halves", TRAINED), Condition("pair", TRAINED, TRAINED)]
    if arm == "pair":
        if "mute" in config.controls:
            games.append(Condition("mute", TRAINED, MUTE))
        for name in config.players:
            games += [Condition("pair", TRAINED, name), Condition("pair", name, TRAINED)]
    return games
