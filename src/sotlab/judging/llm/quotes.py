"""Finding a judge's quotes in the text. One that is not there is no evidence."""

import re
from collections.abc import Iterable, Iterator

from sotlab.judging.llm.windows import Window
from sotlab.text.reasoning import Span

_LONGEST = 160
QUOTE_SCHEMA = {"type": "string", "minLength": 1, "maxLength": _LONGEST}

# JSON reads the LaTeX in "\frac" and "\times" as a form feed and a tab.
_ESCAPES = {"\f": "\\f", "\b": "\\b", "\t": "\\t", "\r": "\\r", "\n": "\\n"}
_ALIKE = {char: f"[{group}]" for group in ("'’‘", '"“”', "-−–—") for char in group}


def locate(text: str, window: Window, quotes: Iterable[str]) -> list[Span | None]:
    """Each quote's place, or None. No text is used twice, so a repeated quote needs a repeat.

    Case, spacing and the style of quotation marks may differ. Words may not.
    """
    places: list[Span | None] = []
    taken: list[Span] = []
    for quote in quotes:
        free = [
            (start, end)
            for start, end in _occurrences(text, window, quote)
            if not any(start < other_end and other < end for other, other_end in taken)
        ]
        # Judges quote in reading order, so of equal passages the next one is meant.
        onwards = [span for span in free if span[0] >= (taken[-1][1] if taken else window.start)]
        places.append(next(iter(onwards or free), None))
        if places[-1]:
            taken.append(places[-1])
    return places


def _occurrences(text: str, window: Window, quote: str) -> Iterator[Span]:
    # A quote as long as the schema allows may stop in the middle of a word.
    is_cut = len(quote) >= _LONGEST
    for form in dict.fromkeys([quote, quote.translate(str.maketrans(_ESCAPES))]):
        # Judges add quotation marks and ellipses of their own.
        form = re.sub(r"^[\s\"“”…]+|(?:\.\.\.|[\s\"“”…])+$", "", form)
        if not re.search(r"\w", form):
            continue
        words = (
            "".join(_ALIKE.get(char) or re.escape(char) for char in word) for word in form.split()
        )
        opening = r"(?<![A-Za-z0-9])" if form[0].isascii() and form[0].isalnum() else ""
        whole_word = form[-1].isascii() and form[-1].isalnum() and not is_cut
        pattern = opening + r"\s+".join(words) + (r"(?![A-Za-z0-9])" if whole_word else "")
        for match in re.compile(pattern, re.IGNORECASE).finditer(text, window.lead, window.end):
            yield match.span()
