"""Who plays each game, and with which maps."""

from dataclasses import dataclass
from itertools import product

from sotlab.studies.maze.config import MazeStudyConfig

MUTE, OPENER = "(mute)", "(fixed opener)"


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
