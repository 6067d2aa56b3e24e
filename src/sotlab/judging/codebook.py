"""A codebook is a data file: labels, what they mean, and the cues that stand in for them."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from sotlab.errors import UserError, suggest
from sotlab.runs.config import Tree, merge, read_config, validate
from sotlab.runs.settings import Settings
from sotlab.text.limits import DEPTH, PATTERN_CHARS

_BUILT_IN = Path(__file__).parent / "codebooks"
_TERM = re.compile(r"\{([a-z_]+)\}")
_Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]
PEOPLE = ("peer", "absent", "author")
"""Terms that every codebook of messages has. They stand for the names in a chat."""


def _checked(pattern: str) -> str:
    """A user's pattern, unfolded, if it compiles and can be joined with others."""
    # Long patterns are folded over lines in YAML, which leaves a space after each bar.
    pattern = pattern.replace("| ", "|")
    if re.search(r"\\[1-9]|\(\?P", pattern):
        raise ValueError("patterns are joined, so they cannot name or refer back to groups")
    try:
        re.compile(f"(?:{pattern})")
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


_Pattern = Annotated[str, Field(min_length=1), AfterValidator(_checked)]


class Cue(Settings):
    """A test of a sentence, which holds when all of its fields do. Patterns see lower-case text."""

    opens: str | None = None
    """A pattern at the start, after any speaker's name and fillers such as "okay, so"."""
    has: str | None = None
    """A pattern that starts at a word anywhere."""
    lacks: str | None = None
    """A pattern that must not be in the sentence."""
    not_after: str | None = None
    """A pattern that must not be in the sentence before."""
    skip: int = Field(0, ge=0)
    """How many opening sentences it does not apply to."""
    question: bool | None = None
    """Whether it ends in a question mark."""
    answered: bool = False
    """The next sentence exists, and is not a question."""
    after: tuple[str, ...] = ()
    """One of these labels is on an earlier sentence, at most `within` sentences back."""
    within: int = Field(3, ge=1)

    @field_validator("opens", "has", "lacks", "not_after")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        return _checked(pattern) if pattern else pattern

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.opens or self.has or self.question):
            raise ValueError("a cue needs opens, has or question")
        return self


class Label(Settings):
    """One behaviour: its definition for an llm judge, and its cues for the lexical one."""

    group: str
    definition: str
    paper: str = ""
    strict: str = ""
    """What each wording adds to the definition."""
    instrument: str | None = None
    """The labels of an instrument go to an llm judge in one call. By default, it is the group."""
    aliases: tuple[str, ...] = ()
    """What labelled files call it."""
    cues: tuple[Cue, ...] = ()

    def worded(self, wording: str) -> str:
        """The definition in the `paper` or the `strict` wording."""
        return f"{self.definition} {self.strict if wording == 'strict' else self.paper}".strip()


class Codebook(Settings):
    """The labels that a judge may give to sentences."""

    labels: Mapping[_Name, Label] = Field(min_length=1)
    language: Literal["english", "any"] = Field("any", exclude=True)
    """Which texts its cues can read."""

    @model_validator(mode="after")
    def _references_exist(self) -> Self:
        for name, label in self.labels.items():
            for other in (other for cue in label.cues for other in cue.after):
                if other not in self.labels:
                    raise ValueError(f"{name} follows {other!r}. {suggest(other, self.labels)}")
        return self

    def group(self, name: str) -> list[str]:
        """The names of the labels in a group."""
        return [key for key, label in self.labels.items() if label.group == name]

    @property
    def instruments(self) -> dict[str, dict[str, Label]]:
        """The labels, grouped by the call in which an llm judge is asked for them."""
        instruments: dict[str, dict[str, Label]] = {}
        for name, label in self.labels.items():
            instruments.setdefault(label.instrument or label.group, {})[name] = label
        return instruments

    def only(self, instruments: Sequence[str] | None) -> Self:
        """The codebook with only these instruments' labels. None keeps all."""
        if instruments is None:
            return self
        known = self.instruments
        for name in instruments:
            if name not in known:
                raise UserError(f"The codebook has no instrument {name!r}. {suggest(name, known)}")
        kept = {key: label for name in instruments for key, label in known[name].items()}
        return self.model_copy(update={"labels": kept})


class Rule(Settings):
    """A test of a message, which holds when all of its fields do."""

    has: _Pattern | None = None
    """A pattern in one line."""
    lacks: _Pattern | None = None
    """A pattern that must not be in that line."""
    distinct: int = Field(1, ge=1)
    """How many different matches of `has` the message needs."""
    under_words: int | None = Field(None, ge=1)
    """The message has fewer words than this."""
    level: int = Field(1, ge=1)

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.has or self.under_words):
            raise ValueError("a rule needs has or under_words")
        return self


class Flag(Label):
    """A label on a whole message, which may have levels."""

    levels: tuple[str, ...] = ()
    """What each level means, from 1."""
    rules: tuple[Rule, ...] = ()

    @model_validator(mode="after")
    def _rules_fit(self) -> Self:
        if self.cues:
            raise ValueError("a flag on messages takes rules, not cues")
        if any(rule.level > max(len(self.levels), 1) for rule in self.rules):
            raise ValueError("a rule has a level that is not in levels")
        return self


class ChatCodebook(Codebook):
    """A codebook whose labels are flags on whole messages."""

    unit: Literal["message"]
    labels: Mapping[_Name, Flag] = Field(min_length=1)
    names: _Pattern = r"Agent-\w"
    """What is a participant's name even if the scene does not list it, as any @mention is."""
    everyone: _Pattern = "all"
    """What may follow an @ and is nobody's name."""
    terms: dict[str, _Pattern] = Field(default_factory=dict)
    """Patterns that others use as `{name}`. A term may use those before it."""

    @model_validator(mode="after")
    def _terms_exist(self) -> Self:
        known = dict.fromkeys(PEOPLE, (1, 0))  # Each one's characters and levels, once expanded.
        rules = (rule for flag in self.labels.values() for rule in flag.rules)
        for name, pattern in [
            *self.terms.items(),
            *(("", f"{rule.has}{rule.lacks}") for rule in rules),
        ]:
            used = _TERM.findall(pattern)
            for term in used:
                if term not in known:
                    raise ValueError(f"{{{term}}} is not an earlier term. {suggest(term, known)}")
            # The size is worked out without expanding, since nested terms grow exponentially.
            size = len(pattern) + sum(known[term][0] for term in used)
            depth = 1 + max((known[term][1] for term in used), default=0)
            if size > PATTERN_CHARS or depth > DEPTH:
                raise ValueError(
                    f"{name or 'a rule'} expands to more than {PATTERN_CHARS:,} characters or "
                    f"{DEPTH} levels of terms. Use fewer terms in it"
                )
            known[name] = size, depth
        return self

    def expanded(self, pattern: str, people: Mapping[str, str]) -> str:
        """A pattern with its terms written out. `people` gives the patterns of the built-in
        terms."""

        def term(match: re.Match[str]) -> str:
            return people.get(match[1]) or f"(?:{self.expanded(self.terms[match[1]], people)})"

        return _TERM.sub(term, pattern)


def load_codebook(name: str) -> Codebook:
    """A built-in codebook by name, or a YAML file, which may add to another with `extends`."""
    tree = _read(codebook_path(name), ())
    return validate(ChatCodebook if "unit" in tree else Codebook, tree, name)


def _read(path: Path, children: tuple[Path, ...]) -> Tree:
    """A codebook's tree, merged over the one that it extends. `children` are those that led
    here."""
    if path.resolve() in children:
        raise UserError(f"{path}: extends itself.")
    if len(children) > DEPTH:
        raise UserError(f"{path}: `extends` leads through more than {DEPTH} files. Join some.")
    tree = deepcopy(_built_in(path)) if path.parent == _BUILT_IN else read_config(path)
    if (base := tree.pop("extends", None)) is None:
        return tree
    beside = path.parent / str(base)
    base_path = beside if beside.is_file() else codebook_path(str(base))
    return merge(_read(base_path, (*children, path.resolve())), tree)


@cache
def _built_in(path: Path) -> Tree:
    return read_config(path)


def codebook_path(name: str) -> Path:
    """The file of a built-in codebook, or the user's file of that name."""
    built_in = {path.stem: path for path in _BUILT_IN.glob("*.yaml")}
    path = built_in.get(name, Path(name))
    if not path.is_file():
        raise UserError(
            f"The codebook {name!r} is not a file or built in. {suggest(name, built_in)}"
        )
    return path
