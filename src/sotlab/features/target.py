"""What a search looks for in text."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sotlab.text.reasoning import Span


@dataclass(frozen=True)
class Target:
    name: str
    spans: Callable[[str], list[Span]]
    identity: Any
    """All that decides the spans, as JSON."""
    words: tuple[str, ...] = ()
    """Empty for a label of a codebook."""
