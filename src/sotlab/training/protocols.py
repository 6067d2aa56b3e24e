"""The function that `rl.protocol` names."""

import inspect
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any

from sotlab.errors import UserError, suggest
from sotlab.runs.plugins import is_plugin, load_function
from sotlab.training.config import RlConfig

Protocol = Callable[..., Awaitable[Any]]
_BUILT_IN = "sotlab.societies.rl_protocols"
"""Loaded by its name, as a user's protocols are, since `training` does not import `societies`."""


def load_protocol(rl: RlConfig) -> Protocol | None:
    """The protocol, once it is known to take the partners. None for the default."""
    if not rl.protocol:
        return None
    protocol = load_function(_reference(rl.protocol), "protocol")
    if not inspect.iscoroutinefunction(protocol):
        raise UserError(
            f"The protocol {rl.protocol} must be an `async def` that takes a speaker and a problem."
        )
    try:
        inspect.signature(protocol).bind("speaker", "problem", **rl.partners)
    except TypeError as error:
        raise UserError(
            f"The protocol {rl.protocol} must take a speaker, a problem, and each of rl.partners "
            f"by its name: {error}."
        ) from None
    return protocol


def _reference(protocol: str) -> str:
    if is_plugin(protocol):
        return protocol
    name, names = protocol.partition("(")[0], import_module(_BUILT_IN).__all__
    if name not in names:
        raise UserError(
            f"rl.protocol: {name!r} is neither file.py:function nor a built-in protocol. "
            f"{suggest(name, names)}"
        )
    return f"{_BUILT_IN}:{protocol}"
