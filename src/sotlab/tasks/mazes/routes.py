"""Finding the one route that a reply commits to, in whichever notation."""

import re
from dataclasses import dataclass

from sotlab.tasks.marks import last_tagged
from sotlab.text.reasoning import split_reasoning

_PART = r"(-?\d{1,4}|[A-Za-z])"
_CELL = re.compile(
    rf"[(\[]\s{{0,3}}(?:row ?)?{_PART} ?, ?(?:col(?:umn)? ?)?{_PART}\s{{0,3}}[)\]]"
    r"|\br(\d{1,4})c(\d{1,4})\b|\b([A-Z])(\d{1,2})\b",
)
_DIRECTION = re.compile(
    r"\b(up|down|left|right)\b"
    r"(?: ?[x×*] ?(\d{1,2})\b| (\d{1,2}) (?:times|steps?|cells?)\b| (twice)\b)?",
    re.IGNORECASE,
)
_LINKS = re.compile(
    r"\b(?:then|and|to|from|go|moves?|steps?|next|finally|again|start|goal|end|up|down|left|right)\b"
    r"|\\(?:to|rightarrow)",
    re.IGNORECASE,
)
_FINAL = re.compile(r"\b(?:final|corrected|revised) (?:answer|route|path)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Named:
    """A cell as it was written. Letters count from A = 1."""

    first: int
    second: int
    lettered: bool = False


Step = Named | str
"""A cell, or a direction."""


def read_route(response: str) -> list[Step]:
    """The longest unbroken list of cells, or else of directions, in what is marked as final."""
    answer = split_reasoning(response).answer
    for text in (last_tagged(answer), _FINAL.split(answer)[-1], answer):
        cells, directions = (_longest_run(own, text or "") for own in (_CELL, _DIRECTION))
        if cells or directions:
            chosen = cells if len(cells) > 1 or not directions else directions
            return [step for match in chosen for step in _steps(match)]
    return []


def read_step(text: str) -> list[Step]:
    """One move as a judge copies it out. Empty if it names none."""
    bare = re.fullmatch(r"\s*(\w{1,4}) ?, ?(\w{1,4})\s*", text)
    match = _CELL.search(f"({bare[1]},{bare[2]})" if bare else text) or _DIRECTION.search(text)
    return _steps(match) if match else []


def _longest_run(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    runs: list[list[re.Match[str]]] = []
    for match in pattern.finditer(text):
        between = text[runs[-1][-1].end() : match.start()] if runs else "prose"
        if re.search(r"[^\W\d]", _LINKS.sub("", _CELL.sub("", between))):
            runs.append([])
        runs[-1].append(match)
    return max(reversed(runs), key=len, default=[])


def _steps(match: re.Match[str]) -> list[Step]:
    if match.re is _DIRECTION:
        return [match[1].lower()] * (2 if match[4] else int(match[2] or match[3] or 1))
    parts = list(filter(None, match.groups()))
    first, second = (
        ord(own.upper()) - ord("A") + 1 if own.isalpha() else int(own) for own in parts
    )
    return [Named(first, second, any(map(str.isalpha, parts)))]
