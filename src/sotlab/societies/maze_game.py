"""Two partners talk their way through a maze, or one player solves it alone."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sotlab.engines.speaker import Speaker
from sotlab.societies.prompting import Line, Wording, reply_in_turn
from sotlab.tasks.mazes.maze import Maze
from sotlab.tasks.mazes.routes import Step

DONE = "MAZE DONE"
MESSAGES_PER_MOVE = 2  # One proposes it, and the next accepts it.
_DEAF_MESSAGES = 5  # As in the paper, the closing phrase means nothing so early.
_MOVE = re.compile(r"\bMOVE\W{0,3}:\W{0,4}((?a:up|down|left|right))\b", re.IGNORECASE)
worded = Wording("maze")

Script = Callable[[Sequence[str]], str]
"""A fixed reply to the messages so far. It serves the controls, and is never a model's result."""


@dataclass
class Game:
    name: str
    """Names its samples. Games that have gone alike so far share their next message."""
    messages: list[str] = field(default_factory=list)
    authors: list[str] = field(default_factory=list)
    tokens: int = 0
    truncated: int = 0
    trimmed: int = 0
    forced: int = 0

    async def hear(self, author: str, speaker: Speaker, task: str, history: Sequence[Line]) -> None:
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


async def play_alone(game: Game, name: str, speaker: Speaker, maps: Sequence[Maze]) -> None:
    """A whole route, then one turn as its own critic."""
    if len(maps) == 1:
        shown = worded("one_map", map=maps[0].text)
    else:
        shown = worded("two_maps", first=maps[0].text, second=maps[1].text)
    task = worded("solo", rules=worded("rules"), maps=shown, legend=worded("legend"))
    await game.hear(name, speaker, task, [])
    await game.hear(
        name, speaker, task, [("assistant", game.messages[0]), ("user", worded("critic"))]
    )


async def play_together(
    game: Game,
    player: Callable[[int], tuple[str, Speaker | Script]],
    views: Sequence[Maze],
    turns: int,
    machine: bool,
    hint: bool = False,
) -> None:
    """`player` says who writes each message. One who takes over a seat inherits its messages."""
    tasks = [_task(view, views[0] == views[1], machine, hint) for view in views]
    for turn in range(turns):
        seat, (name, writer) = turn % 2, player(turn)
        history = [("user", worded("begin"))] * (seat == 0) + [
            ("assistant", text) if number % 2 == seat else ("user", worded("partner", text=text))
            for number, text in enumerate(game.messages)
        ]
        if isinstance(writer, Speaker):
            await game.hear(name, writer, tasks[seat], history)
        else:
            game.add(name, writer(game.messages))
        if turn >= _DEAF_MESSAGES and DONE in game.messages[-1]:
            return


def mute(messages: Sequence[str]) -> str:
    """Agrees to everything, and tells nothing."""
    return worded("assent") + "".join(f"\nMOVE: {own}" for own in _MOVE.findall(messages[-1])[-1:])


def opener(view: Maze) -> Script:
    return lambda _: worded("opener", map=view.text)


def agreed_moves(messages: Sequence[str]) -> list[tuple[int, Step]]:
    """Each move that two messages in a row name, with the index of the second."""
    moves: list[tuple[int, Step]] = []
    proposed = None
    for index, text in enumerate(messages):
        named = next((own.lower() for own in _MOVE.findall(text)[-1:]), None)
        if named and named == proposed:
            moves.append((index, named))
            named = None
        proposed = named
    return moves


def _task(view: Maze, whole: bool, machine: bool, hint: bool) -> str:
    task = worded(
        "pair",
        sight=worded("whole" if whole else "half"),
        rules=worded("rules"),
        moves=worded("machine") * machine,
        done=DONE,
        map=view.text,
        legend=worded("legend"),
    )
    return f"{task}\n\n{worded('hint')}" if hint else task
