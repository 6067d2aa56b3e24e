"""What a trained judge says of itself: its sources, and how it did on traces that it never saw."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from sotlab.errors import UserError
from sotlab.judging.config import CARD_FILE
from sotlab.judging.validation import Scored


class Source(BaseModel):
    """A file that a judge was trained on."""

    file: str
    labellers: list[str]
    traces: int
    units: int
    """The labelled sentences or paragraphs."""


class Card(BaseModel):
    """A trained judge's thresholds, origins and scores, as its folder stores them."""

    format: Literal[1] = 1
    thresholds: dict[str, float]
    """For each label that it gives, the probability above which a sentence gets it."""
    sources: list[Source]
    problems: int
    held_out: Scored
    """Its agreement with the sources' labels, by cross-validation over problems."""
    reads_lines: bool
    """False if its texts had a line for each sentence, and so taught nothing of paragraphs."""
    is_english: bool
    learned_texts: list[str]
    """A digest of each training text, so that a test on them can be noticed."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / CARD_FILE).read_bytes())
        except (OSError, ValidationError) as error:
            raise UserError(f"{folder} is not a trained judge: {error!s:.200}") from None
