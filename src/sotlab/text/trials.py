"""Trials in a search, such as "3 + 5 = 8 (too low)". A list of them is not a dialogue."""

import re

from sotlab.text.reasoning import Span

# A digit, an operator, a digit and, soon after, a result.
_SUM = re.compile(r"\d\)? ?[-+*/×÷] ?\(?-?\d[^=≈≠]{0,80}[=≈≠] ?-?\d")
_MISS = re.compile(
    r"≠|\b(?:not?|nope|doesn't|isn't|too|close|wrong|incorrect|invalid|miss|fails?)\b",
    re.IGNORECASE,
)
_LINE_OR_SENTENCE = re.compile(r"(?:(?![.?!] +\D)[^\n])+")
_LONGEST_VERDICT = 60


def trial_spans(text: str, within: Span) -> list[tuple[Span, bool]]:
    """Each line or sentence that works out a sum, and whether it is said to miss.

    A verdict may follow as a short sentence of its own on the same line, and is then part of it.
    """
    pieces = [piece.span() for piece in _LINE_OR_SENTENCE.finditer(text, *within)]
    trials = []
    for (start, end), after in zip(pieces, [*pieces[1:], None][: len(pieces)], strict=True):
        if not (worked := _SUM.search(text, start, end)):
            continue
        if after and "\n" not in text[end : after[0]] and after[1] - end < _LONGEST_VERDICT:
            is_verdict = _MISS.search(text, *after) and not _SUM.search(text, *after)
            end = after[1] if is_verdict else end
        trials.append(((start, end), bool(_MISS.search(text, worked.start(), end))))
    return trials
