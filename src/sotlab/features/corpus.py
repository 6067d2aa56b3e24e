"""The text that an SAE learns from: a user's file, or a synthetic corpus made from a grammar."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import yaml

from sotlab.engines.files import file_digest
from sotlab.runs.hashing import derive_seed, digest
from sotlab.text.traces import read_traces

_SYMBOL = re.compile(r"<(\w+)>")


@dataclass(frozen=True)
class Corpus:
    path: Path | None
    seed: int

    @property
    def label(self) -> str:
        """How it is named wherever it is shown."""
        return self.path.name if self.path else "the synthetic corpus"

    @property
    def fingerprint(self) -> str:
        return file_digest(self.path) if self.path else digest([_grammar_text(), self.seed])

    def documents(self) -> Iterator[str]:
        if self.path:
            return (trace.text for trace in read_traces(self.path))
        return _synthetic(random.Random(derive_seed("corpus", self.seed)))


def _grammar_text() -> str:
    return files(__package__).joinpath("synthetic.yaml").read_text(encoding="utf-8")


def _synthetic(rng: random.Random) -> Iterator[str]:
    grammar = yaml.safe_load(_grammar_text())
    numbers = {"n": (2, 99), "digit": (1, 9), "year": (1850, 2020)}

    def expand(symbol: str) -> str:
        if symbol in numbers:
            return str(rng.randint(*numbers[symbol]))
        if symbol == "sum":
            a, b = rng.randint(2, 30), rng.randint(2, 12)
            sign, value = rng.choice([("+", a + b), ("-", a - b), ("*", a * b)])
            return f"{a} {sign} {b} = {value}"
        return _SYMBOL.sub(lambda match: expand(match[1]), rng.choice(grammar[symbol]))

    while True:
        yield expand("document")
