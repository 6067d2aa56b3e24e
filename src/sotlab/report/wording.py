"""What a study says of its findings. It is stored, and filled in when the report is drawn."""

from collections.abc import Sequence
from string import Formatter

from pydantic import BaseModel

from sotlab.report.verdicts import Leaning, leaning
from sotlab.stats.finding import Finding

FIELDS = (
    *("what", "arm", "control", "direction", "what_levels"),
    *("level", "control_level", "levels", "change", "difference", "size", "interval"),
)
"""What a sentence may have between braces."""


class Saying(BaseModel):
    """The words for the findings whose names fit the patterns."""

    patterns: list[str] = []
    what: str = ""
    unit: str = ""
    sentences: dict[Leaning, str] = {}
    comparable: bool = True
    """Whether a published figure beside them is the same quantity, on the same scale."""
    pictured: bool = True
    """Whether they are in the picture that a report draws when its study gives none."""


class Conclusion(BaseModel):
    """The answer in a few words, with the verdicts on which it rests."""

    text: str
    given: dict[str, list[Leaning]]

    def holds(self, planned: Sequence[Finding]) -> bool:
        """Whether each pattern fits a planned finding, and all that it fits have its verdicts."""
        for pattern, allowed in self.given.items():
            found = {leaning(finding) for finding in planned if finding.is_named([pattern])}
            if not found or not found <= set(allowed):
                return False
        return True


def fields_in(sentence: str) -> set[str]:
    """The names between a sentence's braces."""
    return {field for _, field, _, _ in Formatter().parse(sentence) if field is not None}
