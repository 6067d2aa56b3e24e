"""The ways in which the lab refuses or fails."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A mistake in a file, key or argument. The message names the place and the fix."""


class CallFailed(Exception):
    """One model call gave no reply. Studies count it, and the next run tries it again."""


class ContextOverflow(CallFailed):
    """The prompt and the reply do not fit the context together. A shorter prompt may."""


class EngineError(Exception):
    """The engine is dead, or cannot be trusted with any call. The run stops."""


def is_out_of_memory(error: BaseException) -> bool:
    """Whether memory ran out. torch has a class for it on a GPU, and only words on a CPU."""
    words = ("out of memory", "can't allocate memory", "cannot allocate memory")
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or (isinstance(error, RuntimeError) and any(text in str(error).lower() for text in words))
    )


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest choice, or all of them."""
    choices = sorted(choices)
    near = get_close_matches(word, choices, n=1)
    return f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(choices)}."
