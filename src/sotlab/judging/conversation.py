"""Whether a short passage sounds like talk. A lexical proxy for the paper's rating."""

import re

from sotlab.judging.voices import SPEAKER, is_heading
from sotlab.text.markers import marker_spans

_ADDRESS = re.compile(
    r"\b(?:you|your|you're|yeah|yep|nope|uh|um|thanks|hello|hey)\b", re.IGNORECASE
)
_REPLY = re.compile(r"(?:^|[.?!\n\"“]\s*)(?:Yes|No|Okay|Well|Right|Sure|Really)[,.!?]")


def sounds_spoken(passage: str) -> bool:
    """Whether a passage names a speaker, addresses someone, or has a reply word or an
    interjection."""
    named = any(not is_heading(match["name"]) for match in SPEAKER.finditer(passage))
    return bool(
        named or _ADDRESS.search(passage) or _REPLY.search(passage) or marker_spans(passage)
    )
