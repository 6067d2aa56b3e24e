"""The text that an SAE learns from and is scanned on, as a stream of passages."""

import json
import random
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from heapq import merge
from importlib.resources import files
from itertools import accumulate, count, islice
from pathlib import Path
from typing import Literal

import yaml

from sotlab.engines.files import file_digest
from sotlab.errors import UserError
from sotlab.features.config import OWN, SYNTHETIC, TextSource
from sotlab.runs.atomic import replacing
from sotlab.runs.folder import Run
from sotlab.runs.hashing import derive_seed, digest
from sotlab.text.hub import load_dataset
from sotlab.text.reasoning import without_tags
from sotlab.text.rows import make_row
from sotlab.text.sentences import passages
from sotlab.text.traces import Columns, read_traces, row_text

Split = Literal["selection", "held_out"]

_SYMBOL = re.compile(r"<(\w+)>")
_LABELS = {SYNTHETIC.name: "the synthetic corpus", OWN: "the model's own replies"}
_HELD_OUT_EVERY = 5
_FEW_DOCUMENTS = 20
_SAMPLE = 64
_LEAST_STORED = 1000  # Documents. A sample of passages is measured before any is chosen.


@dataclass(frozen=True)
class Corpus:
    """Sources of text, each split into a part for training and selection and a held-out part."""

    sources: Sequence[TextSource]
    seed: int
    own_replies: Callable[[], Sequence[str]] | None = None
    """What the source `own` reads."""

    @property
    def label(self) -> str:
        """The corpus's name in reports and messages."""
        names = (Path(source.name).name for source in self.sources)
        return ", ".join(_LABELS.get(name, name) for name in names)

    @property
    def has_own(self) -> bool:
        """Whether the model's own replies are among the sources."""
        return any(source.name == OWN for source in self.sources)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the seed and of what each source holds."""
        digests = (
            digest(list(self._texts(source))) if source.name == OWN else _fingerprint(source)
            for source in self.sources
        )
        return digest([self.seed, *digests])

    def check(self) -> None:
        """Refuse a bad file at once, and not after the first stage. Nothing is downloaded."""
        for source in self.sources:
            if source.name == OWN and not self.own_replies:
                raise UserError("corpus: `own` needs own_problems, for the model to answer.")
            if source.name != OWN and not on_hub(source):
                next(documents(source, self.seed))

    def passages(
        self, split: Split, tokens: int, size: int, measure: Callable[[list[str]], int]
    ) -> Iterator[tuple[float, str]]:
        """About `tokens` tokens in passages of up to `size` characters, evenly from the sources.

        Each comes with how far through them it is, from 0 to about 1. A file is sampled from end
        to end. `measure` counts the tokens in some texts.
        """
        share = tokens / len(self.sources)
        streams = (self._sample(source, split, share, size, measure) for source in self.sources)
        return iter(merge(*streams))

    def _sample(
        self,
        source: TextSource,
        split: Split,
        tokens: float,
        size: int,
        measure: Callable[[list[str]], int],
    ) -> Iterator[tuple[float, str]]:
        endless = source.name == SYNTHETIC.name or on_hub(source)
        few = sum(1 for _ in islice(self._texts(source), _FEW_DOCUMENTS)) < _FEW_DOCUMENTS

        def in_split() -> Iterator[str]:
            pieces = count()
            for number, document in enumerate(self._texts(source)):
                for text in passages(document, size):
                    # By document, so that no trace is on both sides, unless there are too few.
                    unit = next(pieces) if few else number
                    if (unit % _HELD_OUT_EVERY == 1) == (split == "held_out"):
                        yield text

        if not (sample := list(islice(in_split(), _SAMPLE))):
            return
        # Sizes are in characters from here on, at the sample's number of characters to a token.
        wanted = tokens * sum(map(len, sample)) / measure(sample)
        available = wanted if endless else sum(map(len, in_split()))
        rng, done = random.Random(derive_seed("passages", self.seed, split)), 0
        for text in in_split():
            if rng.random() * available < wanted:
                yield done / min(wanted, available), text
                done += len(text)
            if endless and done >= wanted:
                return

    def _texts(self, source: TextSource) -> Iterator[str]:
        """A source's documents. Another model's think tags would be strange here, so they go."""
        if source.name == OWN and self.own_replies:
            return iter(self.own_replies())
        return map(without_tags, documents(source, self.seed))


def documents(source: TextSource, seed: int) -> Iterator[str]:
    """The texts of a file, a run, a hub dataset or the synthetic grammar, in order."""
    if source.name == SYNTHETIC.name:
        return _synthetic(random.Random(derive_seed("corpus", seed)))
    if on_hub(source):
        from huggingface_hub import is_offline_mode

        return _stored(source) if is_offline_mode() else _streamed(source)
    return (trace.text for trace in read_traces(_file(source), Columns(source.column)))


def store_opening(source: TextSource, characters: int) -> None:
    """Keep a hub dataset's first documents for offline runs, since a stream is never cached."""
    with suppress(UserError):  # Unless enough is there already.
        for number, kept in enumerate(accumulate(map(len, _stored(source))), 1):
            if kept >= characters and number >= _LEAST_STORED:
                break
        return
    with replacing(_stored_path(source)) as scratch, scratch.open("w", encoding="utf-8") as file:
        for number, text in enumerate(_streamed(source), 1):
            file.write(json.dumps(text) + "\n")
            characters -= len(text)
            if characters <= 0 and number >= _LEAST_STORED:
                return
        file.write("null\n")  # The dataset ends here.


def _streamed(source: TextSource) -> Iterator[str]:
    options = source.model_dump(include={"split", "revision"})
    rows = load_dataset(source.name, source.name, name=source.subset, streaming=True, **options)
    places = (make_row(row, f"{source.name}, row {n}") for n, row in enumerate(rows, 1))
    return (row_text(row, source.column) for row in places)


def _stored(source: TextSource) -> Iterator[str]:
    """The documents that `store_opening` kept. To read past them is an error, and not the end."""
    with suppress(FileNotFoundError), _stored_path(source).open(encoding="utf-8") as file:
        for text in map(json.loads, file):
            if text is None:
                return
            yield text
    raise UserError(
        f"The hub is offline, and too little of {source.name} is stored. "
        "Run `sotlab download` with these settings where there is a network."
    )


def _stored_path(source: TextSource) -> Path:
    from huggingface_hub import cached_assets_path

    return cached_assets_path("sotlab", "corpora") / f"{digest(source.model_dump())}.jsonl"


def on_hub(source: TextSource) -> bool:
    """Whether the source names a hub dataset, and no local path."""
    looks_like_id = re.fullmatch(r"[\w-]+/[\w-]+(?:\.\d+)*", source.name)
    return bool(looks_like_id) and not Path(source.name.partition("/")[0]).exists()


def _file(source: TextSource) -> Path:
    path = Path(source.name)
    if path.is_dir() and not (path := Run(path).table_path("traces")).exists():
        raise UserError(f"{source.name} is a folder, but not a run that has a table of traces.")
    return path


def _fingerprint(source: TextSource) -> object:
    if source.name == SYNTHETIC.name:
        return digest(_grammar_text())
    return source.model_dump() if on_hub(source) else [file_digest(_file(source)), source.column]


def _grammar_text() -> str:
    return files(__package__).joinpath("synthetic.yaml").read_text(encoding="utf-8")


@cache
def _grammar() -> dict[str, list[str]]:
    return yaml.safe_load(_grammar_text())


def _synthetic(rng: random.Random) -> Iterator[str]:
    grammar = _grammar()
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
