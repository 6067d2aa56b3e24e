"""What a search looks for in text."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sotlab.text.reasoning import Span


@dataclass(frozen=True)
class Target:
    """The words, or the kind of sentence, that a feature should produce."""

    name: str
    spans: Callable[[str], list[Span]]
    """Finds it in a text."""
    identity: Any
    """All that decides the spans, as JSON."""
    words: tuple[str, ...] = ()
    """The words that are looked for. A label of a codebook has none."""
