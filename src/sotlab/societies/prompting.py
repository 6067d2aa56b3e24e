"""Prompts from the YAML files beside the protocols, and histories that fit a context."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from sotlab.engines.calls import Reply
from sotlab.engines.speaker import Draw, Speaker
from sotlab.errors import ContextOverflow
from sotlab.runs.config import read_yaml

Line = tuple[str, str]
"""A chat role, and what was said."""


@dataclass(frozen=True)
class Wording:
    """The templates of one file in `prompts/`. Calling it fills in the one under `key`."""

    name: str

    def __call__(self, key: str, **fields: Any) -> str:
        return _read(self.name)[key].format(**fields)


@cache
def _read(name: str) -> dict[str, str]:
    return read_yaml(Path(__file__).with_name("prompts") / f"{name}.yaml")


async def reply_in_turn(
    speaker: Speaker, opening: Sequence[Line], history: Sequence[Line], draw: Draw
) -> tuple[Reply, bool]:
    """The next turn, and whether the older half of the history had to go, once or more, to fit."""
    kept = list(history)
    while True:
        try:
            reply = await speaker.reply(as_messages([*opening, *kept]), draw=draw)
            return reply, len(kept) < len(history)
        except ContextOverflow:
            if len(kept) < 2:
                raise
            kept = kept[len(kept) // 2 :]


def as_messages(lines: Sequence[Line]) -> list[dict[str, str]]:
    """Chat messages. Neighbours with one role are joined, since many templates demand turns."""
    return [
        {"role": role, "content": "\n\n".join(text for _, text in neighbours)}
        for role, neighbours in groupby(lines, lambda line: line[0])
    ]
