"""Counting speakers, where a text marks them."""

import re

_PERSONA_TAG = re.compile(r"<(?:persona|think)_?(\d+)>", re.IGNORECASE)
# A name of up to three words before a colon at a line's start, as in "**Dr. Lee** (chemist): ".
SPEAKER = re.compile(
    r"^[ \t>*_-]{0,6}(?P<name>[A-Z][\w'.-]{0,20}(?: [A-Z0-9][\w'.-]{0,20}){0,2})"
    r"(?: \([^()\n]{1,40}\))?[*_]{0,2}:[*_]{0,2}[ \t]+",
    re.MULTILINE,
)
# Worked solutions put these before a colon, as a script puts its speakers.
_HEADING = re.compile(
    r"(?:step|case|option|choice|part|note|answer|final|question|problem|solution|example|result|"
    r"equation|check|try|trial|attempt|method|approach|conclusion|claim|premise|evidence|given|goal|"
    r"input|output|left|right|total|sum|first|second|third|next|then|so|thus|therefore|now|wait|"
    r"explanation|reason|reasoning|summary|target|numbers|verification|statement|pros|cons)\b",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"\?|\b(?:I|[Ww]e|[Yy]ou|[Ll]et's|[Yy]es|No|[Aa]greed?)\b")


def count_voices(text: str) -> int | None:
    """How many speakers are named, by persona tags or as in a script. None if there are none."""
    if personas := set(_PERSONA_TAG.findall(text)):
        return len(personas)
    lines = [line for line in text.splitlines() if line.strip()]
    turns = [
        (match["name"], line[match.end() :])
        for line in lines
        if (match := SPEAKER.match(line)) and not is_heading(match["name"])
    ]
    names = {name for name, _ in turns}
    talking = sum(bool(_ADDRESS.search(words)) for _, words in turns) * 2 >= len(turns)
    taking_turns = len(turns) > len(names) and len(turns) * 2 > len(lines)
    # Labels such as "Numerator:" are a small part of a text, and address nobody.
    is_script = taking_turns or (talking and len(turns) * 5 >= len(lines))
    return len(names) if len(names) > 1 and is_script else None


def is_heading(name: str) -> bool:
    """Whether the words before a colon head a step of a solution, and so name no speaker."""
    return bool(_HEADING.match(name))
