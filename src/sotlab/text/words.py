"""What a word is, and the one definition of a rate."""

import re
from typing import Any

CHARS_PER_TOKEN = 4
"""A token's length in English prose, for estimates where no tokenizer is at hand."""
_TAG = re.compile(r"</?[a-z_]{1,20}\d{0,2}>", re.IGNORECASE)
_WORD = re.compile(r"\S+")


def word_ends(text: str, start: int, end: int) -> list[int]:
    """Where each word of `text[start:end]` ends. A tag such as a speaker's is no word."""
    untagged = _TAG.sub(lambda tag: " " * len(tag[0]), text[start:end])
    return [start + word.end() for word in _WORD.finditer(untagged)]


def count_words(text: str) -> int:
    return len(_TAG.sub(" ", text).split())


def per_1000_words(count: Any, words: Any) -> Any:
    """One trace's rate, or a column of them. A group's rate is the mean of its traces' rates."""
    return 1000 * count / words
