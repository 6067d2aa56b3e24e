"""The turns in a user's file, gathered into debates."""

import unicodedata
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sotlab.errors import UserError
from sotlab.text.agent_chats import final_answer
from sotlab.text.rows import Row
from sotlab.text.traces import Columns, Trace, first_value, read_traces

_PROBLEM_FIELDS = ("problem_id", "question_id", "problem", "maze", "question")
_AGENT_FIELDS = ("agent", "speaker", "agent_id")
_REPEAT_FIELDS = ("run", "debate", "game", "sample", "condition", "arm")
"""Fields that tell two debates on one problem apart."""
_INSTANCE_FIELDS = ("answer", "options", "nums", "target", "grid")


@dataclass(frozen=True)
class Turn:
    """What one agent said in one round."""

    agent: str
    round: int
    """As the file numbers it, or else the number of the agent's earlier turns."""
    trace: Trace


@dataclass
class Debate:
    """Some agents' turns on one problem, in the order of the file."""

    name: str
    problem: str
    instance: Row
    """The fields that a grader reads, from whichever of its rows have them."""
    turns: list[Turn] = field(default_factory=list)

    @property
    def agents(self) -> list[str]:
        """Its agents, with any whose chat holds no reply."""
        agents = list(dict.fromkeys(turn.agent for turn in self.turns))
        if all(agent.startswith("agent ") for agent in agents):
            seats = (f"agent {seat}" for seat in range(self.instance.fields.get("agent_count", 0)))
            return list(dict.fromkeys([*seats, *agents]))
        return agents

    @property
    def question(self) -> str:
        """The question's text, or else the problem's name."""
        stated = first_value(self.instance, None, ("question", "problem"))
        return str(stated or self.turns[0].trace.question or self.problem)


def read_debates(path: Path) -> list[Debate]:
    """The debates in a file or folder: rows of turns, a chat to a row, or Du et al.'s form."""
    debates: dict[tuple[Any, ...], Debate] = {}
    turns_taken: Counter[tuple[Any, ...]] = Counter()
    places: dict[tuple[Any, ...], str] = {}
    spellings: dict[str, str] = {}
    for trace in read_traces(path, Columns(splits_chats=True, allows_null=True)):
        row = trace.row
        problem = _name(row, (*_PROBLEM_FIELDS, "run", "debate", "game"), "problem")
        typed = _name(row, _AGENT_FIELDS, "agent")
        # "Ann", "ann" and "ann." are one agent, under the name that comes first.
        plain = unicodedata.normalize("NFKC", typed).casefold().rstrip(".")
        agent = spellings.setdefault(plain, typed)
        repeats = tuple(str(first_value(row, None, (name,))) for name in _REPEAT_FIELDS)
        key = (row.origin, problem, repeats)
        if key not in debates:
            name = f"{row.origin} {len(debates) + 1}" if path.is_dir() else f"{len(debates) + 1}"
            debates[key] = Debate(name, problem, replace(row, fields={}))
        number = turns_taken[key, agent]
        if "round" in row.fields:
            number = row.whole("round", row.fields["round"])
        turns_taken[key, agent] += 1
        if earlier := places.get((key, agent, number)):
            raise UserError(
                f"{row.place}: {agent!r} already has a turn in round {number} of this problem, at "
                f"{earlier}. Remove one, or tell the debates apart with a `run` field."
            )
        places[key, agent, number] = row.place
        _add_fields(debates[key].instance, row)
        debates[key].turns.append(Turn(agent, number, trace))
    return list(debates.values())


def _name(row: Row, fields: tuple[str, ...], usual: str) -> str:
    if (value := first_value(row, None, fields)) is None:
        raise UserError(
            f"{row.place}: no {usual!r}. A turn has `problem`, `agent`, `round` and `text`, and "
            f"this row has: {', '.join(row.fields)}."
        )
    return " ".join(str(value).split())


def _add_fields(instance: Row, row: Row) -> None:
    """Fill in a debate's fields from one of its rows, which may not contradict the others."""
    for name, value in row.fields.items():
        if value is None or value != value or (isinstance(value, str) and not value.strip()):
            continue
        value = final_answer(value) if name == "answer" else value
        known = instance.fields.setdefault(name, value)
        if name in _INSTANCE_FIELDS and known != value and str(known).strip() != str(value).strip():
            raise UserError(
                f"{row.place}: {name!r} is {value!r:.40}, but {known!r:.40} earlier in the same "
                "debate. It must be the problem's, and the same for every agent."
            )
