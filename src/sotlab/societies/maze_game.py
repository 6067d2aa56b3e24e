"""Two partners talk their way through a maze, or one player solves it alone."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from sotlab.engines.speaker import Speaker
from sotlab.societies.prompting import Line, Wording, reply_in_turn
from sotlab.tasks.mazes.maze import Maze
from sotlab.tasks.mazes.routes import Step, leads_somewhere, read_route

DONE = "MAZE DONE"
MESSAGES_PER_MOVE = 2  # One proposes it, and the next accepts it.
FULL, TERSE = Wording("maze"), Wording("maze_terse")
_DEAF_MESSAGES = 5  # As in the paper, the closing phrase means nothing so early.
_DIRECTION = r"(?a:up|down|left|right)\b"
_MOVE = re.compile(rf"\bMOVE\W{{0,3}}:\W{{0,4}}({_DIRECTION})", re.IGNORECASE)
_ROUTE = re.compile(
    rf"\bROUTE\W{{0,3}}:\W{{0,4}}({_DIRECTION}(?:[^\w\n]{{1,6}}{_DIRECTION})*)", re.IGNORECASE
)

MoveForm = Literal["free", "machine", "route"]
"""How partners name their moves: as they like, one in a message, or the whole route at once."""
Moves = Sequence[tuple[int, Step]]
"""The steps of a route, each with the index of the message that settled it."""
Script = Callable[[Sequence[str]], str]
"""A fixed reply to the messages so far. It serves the controls, and is never a model's result."""


@dataclass(frozen=True)
class Rulebook:
    """How a game is played and worded."""

    moves: MoveForm = "free"
    turns: int = 50
    """The most messages that a pair may write."""
    terse: bool = False
    """Use the few words on which the maze organism is pretrained."""
    hint: bool = False
    """Advise the partners to share their maps."""

    @property
    def wording(self) -> Wording:
        return TERSE if self.terse else FULL

    def solo_task(self, maps: Sequence[Maze]) -> str:
        """What a lone player is asked, about the whole maze or about both halves."""
        worded = self.wording
        if len(maps) == 1:
            shown = worded("one_map", map=maps[0].text)
        else:
            shown = worded("two_maps", first=maps[0].text, second=maps[1].text)
        return worded("solo", rules=worded("rules"), maps=shown, legend=worded("legend"))

    def review(self, route: str) -> list[Line]:
        """The history from which a lone player checks its first route."""
        return [("assistant", route), ("user", self.wording("critic"))]

    def pair_task(self, views: Sequence[Maze], seat: int) -> str:
        """What the partner in a seat is asked."""
        worded = self.wording
        task = worded(
            "pair",
            sight=worded("whole" if views[0] == views[1] else "half"),
            rules=worded("rules"),
            moves="" if self.moves == "free" else worded(self.moves),
            # An agreed route ends the game by itself.
            ending="" if self.moves == "route" else worded("ending", done=DONE),
            map=views[seat].text,
            legend=worded("legend"),
        )
        return f"{task}\n\n{worded('hint')}" if self.hint else task

    def history(self, messages: Sequence[str]) -> list[Line]:
        """The game so far, as whoever writes next sees it."""
        seat = len(messages) % 2
        lines = [("user", self.wording("begin"))] if seat == 0 else []
        for index, text in enumerate(messages):
            if index % 2 == seat:
                lines.append(("assistant", text))
            else:
                lines.append(("user", self.wording("partner", text=text)))
        return lines

    def is_over(self, messages: Sequence[str]) -> bool:
        """Whether the partners have ended the game."""
        if self.moves == "route":
            return bool(agreed_route(messages))
        return len(messages) > _DEAF_MESSAGES and DONE in messages[-1]

    def ran_out(self, messages: Sequence[str]) -> bool:
        """Whether a pair was still going at the limit of turns."""
        return len(messages) == self.turns and not (self.is_over(messages) or DONE in messages[-1])

    def agreed(self, messages: Sequence[str]) -> Moves:
        """The moves that a pair has made. Free moves need a judge instead."""
        return agreed_route(messages) if self.moves == "route" else agreed_moves(messages)

    def fewest_turns(self, steps: int) -> int:
        """The messages that a perfect pair needs for a route of so many steps."""
        if self.moves == "route":
            return 1 + MESSAGES_PER_MOVE  # A map must be shared first.
        return MESSAGES_PER_MOVE * steps

    def mute(self, messages: Sequence[str]) -> str:
        """The message of a partner who agrees to everything, and tells nothing."""
        label, pattern = ("ROUTE", _ROUTE) if self.moves == "route" else ("MOVE", _MOVE)
        assent, proposed = self.wording("assent"), pattern.findall(messages[-1])
        return f"{assent}\n{label}: {proposed[-1]}" if proposed else assent

    def opener(self, view: Maze) -> Script:
        """A player whose message is a fixed one that shares its map."""
        return lambda _: self.wording("opener", map=view.text)


@dataclass
class Game:
    """The messages of one game, and what they cost."""

    name: str
    """Names its samples. Games that have gone alike so far share their next message."""
    messages: list[str] = field(default_factory=list)
    authors: list[str] = field(default_factory=list)
    tokens: int = 0
    truncated: int = 0
    trimmed: int = 0
    forced: int = 0

    async def hear(self, author: str, speaker: Speaker, task: str, history: Sequence[Line]) -> None:
        """Add the speaker's next message."""
        draw = (self.name, len(self.messages))
        reply, trimmed = await reply_in_turn(speaker, [("user", task)], history, draw)
        self.add(author, reply.answer)
        self.tokens += reply.prompt_tokens + reply.completion_tokens
        self.truncated += reply.truncated
        self.forced += reply.forced
        self.trimmed += trimmed

    def add(self, author: str, text: str) -> None:
        self.authors.append(author)
        self.messages.append(text)


async def play_alone(
    game: Game, name: str, speaker: Speaker, maps: Sequence[Maze], rulebook: Rulebook
) -> None:
    """One player gives a whole route, and then has one turn as its own critic."""
    task = rulebook.solo_task(maps)
    await game.hear(name, speaker, task, [])
    await game.hear(name, speaker, task, rulebook.review(game.messages[0]))


async def play_together(
    game: Game,
    player: Callable[[int], tuple[str, Speaker | Script]],
    views: Sequence[Maze],
    rulebook: Rulebook,
) -> None:
    """Two seats write in turn. `player` gives the name and the writer of each message.

    A player who takes over a seat inherits its messages.
    """
    tasks = [rulebook.pair_task(views, seat) for seat in (0, 1)]
    for turn in range(rulebook.turns):
        name, writer = player(turn)
        if isinstance(writer, Speaker):
            await game.hear(name, writer, tasks[turn % 2], rulebook.history(game.messages))
        else:
            game.add(name, writer(game.messages))
        if rulebook.is_over(game.messages):
            return


def standing_message(messages: Sequence[str]) -> int:
    """Which of a lone player's two messages counts: the first, unless the second has a route."""
    has_new_route = leads_somewhere(read_route(messages[1]))
    return 1 if has_new_route or not read_route(messages[0]) else 0


def solo_moves(messages: Sequence[str]) -> Moves:
    """The route of a lone player, as it is read without a judge."""
    index = standing_message(messages)
    return [(index, step) for step in read_route(messages[index])]


def agreed_moves(messages: Sequence[str]) -> Moves:
    """Each move that two messages in a row name, with the index of the second."""
    moves: list[tuple[int, Step]] = []
    proposed = None
    for index, text in enumerate(messages):
        named = named_move(text)
        if named and named == proposed:
            moves.append((index, named))
            named = None  # An acceptance proposes nothing.
        proposed = named
    return moves


def named_move(text: str) -> str | None:
    """The direction of a message's last `MOVE:` line."""
    directions = _MOVE.findall(text)
    return directions[-1].lower() if directions else None


def named_route(text: str) -> list[str]:
    """The directions of a message's last `ROUTE:` line."""
    routes = _ROUTE.findall(text)
    return re.findall(_DIRECTION, routes[-1].lower()) if routes else []


def agreed_route(messages: Sequence[str]) -> Moves:
    """The first route that two messages in a row name. The second settles all of its steps."""
    routes = [named_route(text) for text in messages]
    for index in range(1, len(routes)):
        if routes[index] and routes[index] == routes[index - 1]:
            return [(index, step) for step in routes[index]]
    return []
