"""Protocols by name: the built-in ones, and a user's own function."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any

from sotlab.errors import UserError, suggest
from sotlab.runs.plugins import load_function
from sotlab.societies import protocols
from sotlab.societies.proposals import Proposal
from sotlab.societies.rules import Rules
from sotlab.societies.team import Team

Function = Callable[[Team], Awaitable[Proposal | None]]
_EVERYWHERE = {"attempts", "as_published"}
_PEERS = "rounds sees from_round"


@dataclass(frozen=True)
class BuiltIn:
    """A built-in protocol, with what it reads and costs."""

    function: Function
    reads: str
    """The rules that it heeds."""
    calls: Callable[[int, int, int], int]
    """The most calls that it makes, from the team's size, the rounds and the samples."""


BUILT_IN = {
    "single_shot": BuiltIn(protocols.single_shot, "", lambda *_: 1),
    "best_of_n": BuiltIn(protocols.best_of_n, "samples", lambda _, __, samples: samples),
    "vote": BuiltIn(protocols.vote, "samples", lambda _, __, samples: samples),
    "self_refine": BuiltIn(protocols.self_refine, "rounds", lambda _, rounds, __: 1 + rounds),
    "vgs": BuiltIn(protocols.vgs, f"samples {_PEERS}", lambda _, rounds, n: n + 2 * rounds),
    "chain": BuiltIn(protocols.chain, _PEERS, lambda _, rounds, __: 1 + rounds),
    "magicore": BuiltIn(
        protocols.magicore, "rounds critique", lambda _, rounds, __: 1 + 2 * rounds
    ),
    "debate": BuiltIn(protocols.debate, "rounds lead", lambda _, rounds, __: 3 + 2 * rounds),
    "moa": BuiltIn(protocols.moa, "synthesis lead criterion", lambda size, *_: size + 1),
    "hpe": BuiltIn(
        protocols.hpe, "rounds lead criterion", lambda size, rounds, _: (size + 2) * rounds
    ),
    "exchange": BuiltIn(
        protocols.exchange,
        f"{_PEERS} critique synthesis lead criterion",
        lambda size, rounds, _: size * (1 + rounds) + 1,
    ),
    "society": BuiltIn(protocols.society, "rounds lead perspectives stop", lambda *_: 2),
}


def reads(name: str) -> set[str]:
    """The rules that a protocol heeds. A user's own may read any."""
    built_in = BUILT_IN.get(name)
    return {*built_in.reads.split(), *_EVERYWHERE} if built_in else set(Rules.model_fields)


def unread_rules(name: str, rules: Rules) -> list[str]:
    """The rules that are set, and that the protocol would ignore."""
    defaults, heeded = Rules(), reads(name)
    return [
        key for key, default in defaults if key not in heeded and getattr(rules, key) != default
    ]


def most_calls(name: str, rules: Rules, size: int) -> int:
    """The most calls in one episode. A user's protocol is taken to cost what `exchange` does."""
    if name == "society" and rules.stop != "rounds":
        return 1 + 2 * (rules.rounds or protocols.MOST_ROUNDS) + rules.attempts
    name = name if name in BUILT_IN else "exchange"
    rounds = rules.rounds or protocols.ROUNDS.get(name, 0)
    calls = BUILT_IN[name].calls(size, rounds, rules.samples or 8) * rules.attempts
    # With critiques, each revision is preceded by a call to every peer.
    return calls * size if rules.sees == "critiques" else calls


def load_protocol(name: str, settings: Mapping[str, Any] | None = None) -> Function:
    """The protocol of a built-in name or of `file.py:function`, which takes `settings` by name."""
    if name in BUILT_IN:
        return BUILT_IN[name].function
    if ":" not in name:
        raise UserError(
            f"Unknown protocol {name!r}. {suggest(name, BUILT_IN)} Your own is file.py:function."
        )
    if not inspect.iscoroutinefunction(function := load_function(name, "protocol")):
        raise UserError(f"The protocol {name} must be an `async def` that takes the team.")
    try:
        inspect.signature(function).bind(None, **(settings or {}))
    except TypeError as error:
        raise UserError(f"The protocol {name} does not fit its `settings`: {error}.") from None
    return update_wrapper(partial(function, **(settings or {})), function)


async def play(function: Function, team: Team) -> Proposal | None:
    """Play one episode, and return the team's answer."""
    chosen = await function(team)
    if chosen is not None and chosen not in team.proposals:
        raise UserError(f"{function.__name__} must return one of the team's proposals, or None.")
    return chosen
