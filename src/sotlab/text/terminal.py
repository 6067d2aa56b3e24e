"""Models' and users' text, kept from acting on the terminal that shows it or a log of it."""

import re

# Control characters but tab and newline, the marks that reorder or break a line, and surrogates.
_ACTIVE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: str) -> str:
    """The text with each character that a terminal would obey written as its escape."""
    return _ACTIVE.sub(lambda match: repr(match[0])[1:-1], text)
