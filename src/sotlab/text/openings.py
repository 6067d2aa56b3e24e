"""Which of a model's logged replies are reasoning that was cut off before any tag.

Some chat templates write the opening think tag themselves. A reply that is cut off then has no tag
at all, and only its prompt or the model's other replies show what it is.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from sotlab.errors import UserError
from sotlab.text.reasoning import closes_unopened, has_tags

_STOPS_SHORT = re.compile(r"(?:\b[a-z]+|[,;:=+(-])\Z")
_ON_AN_ANSWER = re.compile(r"\banswer(?: is|:) \S+\Z", re.IGNORECASE)
_ENDS_WELL = tuple('.!?。)]}>$*`"”')
# One closing tag, or 2% of the untagged replies, may be a stray if there are four or more of those.
_STRAY_SHARE, _FEWEST_BESIDE_A_STRAY = 0.02, 4


@dataclass(frozen=True, slots=True)
class Ending:
    """What one reply shows of how it began and ended."""

    closes: bool
    """It closes a think block that it did not open."""
    is_bare: bool
    """It has text and no tag, and is not known to have ended by itself."""
    is_flagged: bool
    """Its file says that it was cut off."""
    was_opened: bool
    """Its prompt opens a think block."""
    stops_short: bool
    ends_well: bool

    @classmethod
    def of(cls, text: str, cut_off: bool | None, was_opened: bool) -> Self:
        """Read a reply. `cut_off` is what its file says, or None if the file is silent."""
        tail = text.rstrip()[-60:]
        on_an_answer = bool(_ON_AN_ANSWER.search(tail))
        return cls(
            closes=closes_unopened(text),
            is_bare=bool(tail) and not has_tags(text) and cut_off is not False,
            is_flagged=bool(cut_off),
            was_opened=was_opened,
            stops_short=bool(_STOPS_SHORT.search(tail)) and not on_an_answer,
            ends_well=tail.endswith(_ENDS_WELL) or on_an_answer,
        )


def cut_off_reasoning(endings: Sequence[Ending], source: str, remedy: str) -> list[bool]:
    """For each of one model's replies, whether it is reasoning although it has no tag.

    Where they leave that open, the error names their `source`, and ends with the `remedy`.
    """
    closing = sum(ending.closes for ending in endings)
    unknown = [
        ending
        for ending in endings
        if ending.is_bare and not ending.is_flagged and not ending.was_opened
    ]
    opened = closing > 0
    # Untagged replies outnumber the closing tags, so how they end must settle what they are.
    if 0 < closing < len(unknown):
        finished = sum(ending.ends_well for ending in unknown)
        unfinished = sum(ending.stops_short for ending in unknown)
        strays = max(1, _STRAY_SHARE * len(unknown))
        may_be_stray = closing <= strays and len(unknown) >= _FEWEST_BESIDE_A_STRAY
        opened = unfinished > finished or not finished
        # The endings and the count of tags disagree, or neither gives any evidence.
        if opened == may_be_stray:
            raise UserError(
                f"{source}: {closing:,} replies close a think block that they did not open, and "
                f"{len(unknown):,} have no tag. Those may be answers or cut-off reasoning. {remedy}"
            )
    return [ending.is_bare and (opened or ending.was_opened) for ending in endings]
