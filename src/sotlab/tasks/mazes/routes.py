"""Finding the one route that a reply commits to, in whichever notation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from sotlab.tasks.marks import last_tagged
from sotlab.text.reasoning import split_reasoning

_PART = r"(-?\d{1,4}|[A-Za-z])"
_CELL = re.compile(
    rf"[(\[]\s{{0,3}}{_PART} ?, ?{_PART}\s{{0,3}}[)\]]"
    r"|(?i:\br(?:ow)? ?(\d{1,4}),? ?c(?:ol|olumn)? ?(\d{1,4})\b)"
    r"|\b([A-Z])(\d{1,2})\b|(?<![\d,])(\d{1,2}),(\d{1,2})(?!,?\d)"
)
_COMPASS = {"north": "up", "south": "down", "west": "left", "east": "right"}
_COUNTS = {"twice": 2} | {
    word: number
    for number, word in enumerate(("one", "two", "three", "four", "five", "six", "seven"), 1)
}
_WAYS = "|".join([*_COMPASS, *_COMPASS.values()])
_DIRECTION = re.compile(
    # In "1. down 2. right", the 2 numbers the list.
    # The words are ASCII, or a dotless i would match too.
    rf"\b((?a:{_WAYS}))\b"
    rf"(?:(?: ?[x×*] ?| )(\d{{1,2}}\b(?![.):] ?\w|,\d)|(?a:{'|'.join(_COUNTS)})\b))?",
    re.IGNORECASE,
)
_LINKS = re.compile(
    r"\b(?:then|and|to|from|go|moves?|steps?|times|cells?|next|finally|again|start|goal|end)\b"
    r"|\\(?:to|rightarrow)",
    re.IGNORECASE,
)
_NEW_ITEM = re.compile(r"\n[ \t*]{0,9}(?:\d+[.)]|[-•*]|step \d)[^\n]*\Z", re.IGNORECASE)
_FINAL = re.compile(r"\b(?:final|corrected|revised) (?:answer|route|path)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Named:
    """A cell as it was written. Letters count from A = 1."""

    first: int
    second: int
    lettered: bool = False

    def touches(self, other: "Named") -> bool:
        return abs(self.first - other.first) + abs(self.second - other.second) <= 1


Step = Named | str
"""A cell, or a direction."""


def read_route(response: str) -> list[Step]:
    """The longest list of cells, or else of directions, in the last part marked as final."""
    answer = split_reasoning(response).answer
    parts = [last_tagged(answer) or "", *reversed(_FINAL.split(answer))]
    runs = [(part, _longest_run(form, part)) for part in parts for form in (_CELL, _DIRECTION)]
    if routes := [run for _, run in runs if leads_somewhere(run)]:
        return routes[0]
    # A lone step amid prose, as in "that is right", is no route.
    return next((run for part, run in runs if len(run) > 1 or (run and not _has_prose(part))), [])


def marks_final(response: str) -> bool:
    """Whether the reply calls a route final, or puts it between answer tags."""
    answer = split_reasoning(response).answer
    return bool(last_tagged(answer) or _FINAL.search(answer))


def leads_somewhere(route: Sequence[Step]) -> bool:
    """Whether it takes a step, which a mere mention of the start and the goal does not."""
    return any(
        isinstance(a, str) or isinstance(b, str) or (a != b and a.touches(b))
        for a, b in pairwise(route)
    )


def read_moves(text: str) -> list[Step]:
    """The steps in a few words that a judge has copied out. Empty if they name no move."""
    bare = re.fullmatch(r"\W*([a-z]|\d+) ?,? ?(\d+)\W*", text, re.IGNORECASE)
    text = f"({bare[1]},{bare[2]})" if bare else text
    matches = list(_CELL.finditer(text)) or list(_DIRECTION.finditer(text))
    return [step for match in matches for step in _steps(match)]


def _longest_run(pattern: re.Pattern[str], text: str) -> list[Step]:
    """The longest unbroken list of steps in one notation. Of equals, the last."""
    runs: list[list[Step]] = []
    end = 0
    for match in pattern.finditer(text):
        steps = _steps(match)
        if not (runs and steps and _goes_on(runs[-1], text[end : match.start()], steps[0])):
            runs.append([])
        runs[-1] += steps
        end = match.end()
    return max(reversed(runs), key=lambda run: (leads_somewhere(run), len(run)), default=[])


def _goes_on(run: list[Step], between: str, step: Step) -> bool:
    """Whether the step continues the list, given the text between them."""
    if len(run) == 2 and not leads_somewhere(run) and re.search(r"[:\n]", between):
        return False  # That was a heading, with the start and the goal.
    if not _has_prose(between):
        return True
    last = run[-1] if run else step
    joins = isinstance(last, str) or isinstance(step, str) or last.touches(step)
    return joins and bool(_NEW_ITEM.search(between[-200:]))  # A list may remark on each step.


def _has_prose(text: str) -> bool:
    return bool(re.search(r"[^\W\d]", _LINKS.sub("", _DIRECTION.sub("", _CELL.sub("", text)))))


def _steps(match: re.Match[str]) -> list[Step]:
    if match.re is _DIRECTION:
        way, count = match[1].lower(), (match[2] or "1").lower()
        return [_COMPASS.get(way, way)] * (_COUNTS.get(count) or int(count))
    parts = list(filter(None, match.groups()))
    first, second = (
        ord(part.upper()) - ord("A") + 1 if part.isalpha() else int(part) for part in parts
    )
    return [Named(first, second, any(map(str.isalpha, parts)))]
