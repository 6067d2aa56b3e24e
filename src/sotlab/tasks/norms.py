"""Norms of writing that code can check, from a data file."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sotlab.runs.config import read_config, validate
from sotlab.runs.settings import Settings
from sotlab.tasks.rules import Rule, rule


class Edit(Settings):
    """A change that makes any text keep a norm."""

    prepend: str = ""
    append: str = ""
    case: Literal["lower", "upper"] | None = None

    def __call__(self, text: str) -> str:
        whole = f"{self.prepend}{text}{self.append}"
        return getattr(whole, self.case)() if self.case else whole


class Norm(Settings):
    """A rule of writing: its wording, its checks and, optionally, an example and an edit."""

    family: str
    says: str = Field(min_length=1)
    rules: dict[str, dict[str, Any]] = Field(min_length=1)
    """Ids of the `rule` grader, each with its arguments. All must hold."""
    example: str | None = None
    apply: Edit | None = None

    def kept_by(self, text: str) -> bool:
        return bool(text.strip()) and all(check(text.strip()) for check in self._checks)

    @cached_property
    def _checks(self) -> list[Rule]:
        return [rule(name, arguments) for name, arguments in self.rules.items()]

    @model_validator(mode="after")
    def _can_be_kept(self) -> Self:
        self.kept_by("Any text, so that a bad rule is refused now.")
        if self.example is not None and not self.kept_by(self.example):
            raise ValueError("its example breaks its rules")
        if self.apply and not self.kept_by(self.apply("It is B.")):
            raise ValueError("its `apply` does not make a text keep its rules")
        return self


class _File(Settings):
    norms: dict[Annotated[str, Field(pattern=r"^\w+$")], Norm]


def load_norms(files: Sequence[Path] = ()) -> dict[str, Norm]:
    """The built-in norms, and those of `files`, which may replace them."""
    paths = [Path(__file__).with_name("norms.yaml"), *files]
    by_file = (validate(_File, read_config(path), str(path)).norms for path in paths)
    return {name: norm for norms in by_file for name, norm in norms.items()}
