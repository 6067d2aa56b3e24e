"""A codebook is a data file: labels, what they mean, and the cues that stand in for them."""

import re
from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from sotlab.errors import UserError, suggest
from sotlab.runs.config import read_config, validate
from sotlab.runs.settings import Settings

_BUILT_IN = Path(__file__).parent / "codebooks"


class Cue(Settings):
    """Holds for a sentence when all that it states is true. Patterns see lower-case text."""

    opens: str | None = None
    """A pattern at the start, after any speaker's name and fillers such as "okay, so"."""
    has: str | None = None
    """A pattern that starts at a word anywhere."""
    lacks: str | None = None
    """A pattern that must not."""
    question: bool | None = None
    """Whether it ends in a question mark."""
    answered: bool = False
    """The next sentence exists, and is not a question."""
    after: tuple[str, ...] = ()
    """One of these labels is on an earlier sentence, at most `within` sentences back."""
    within: int = Field(3, ge=1)

    @field_validator("opens", "has", "lacks")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        # Long patterns are folded over lines in YAML, which leaves a space after each bar.
        pattern = pattern and pattern.replace("| ", "|")
        try:
            re.compile(f"(?:{pattern})")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.opens or self.has or self.question):
            raise ValueError("a cue needs opens, has or question")
        return self


class Label(Settings):
    group: str
    definition: str
    cues: tuple[Cue, ...] = Field(min_length=1)


class Codebook(Settings):
    labels: dict[str, Label] = Field(min_length=1)

    @model_validator(mode="after")
    def _references_exist(self) -> Self:
        for name, label in self.labels.items():
            for other in (other for cue in label.cues for other in cue.after):
                if other not in self.labels:
                    raise ValueError(f"{name} follows {other!r}. {suggest(other, self.labels)}")
        return self

    def group(self, name: str) -> list[str]:
        return [key for key, label in self.labels.items() if label.group == name]


def load_codebook(name: str) -> Codebook:
    """A built-in codebook by name, or a YAML file."""
    built_in = {path.stem: path for path in _BUILT_IN.glob("*.yaml")}
    path = built_in.get(name, Path(name))
    if not path.is_file():
        raise UserError(
            f"The codebook {name!r} is not a file or built in. {suggest(name, built_in)}"
        )
    return validate(Codebook, read_config(path), str(path))
