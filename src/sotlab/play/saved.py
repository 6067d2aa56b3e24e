"""The folder of vectors that were made in the page, each beside its pairs."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from sotlab.engines.config import ModelConfig
from sotlab.engines.reader import Reader
from sotlab.errors import UserError
from sotlab.play.backend import Backend
from sotlab.runs.atomic import write_text
from sotlab.runs.hashing import digest
from sotlab.runs.outputs import Output
from sotlab.vectors.files import load_vectors
from sotlab.vectors.layered import Vectors
from sotlab.vectors.making import vectors_from_pairs
from sotlab.vectors.pairs import read_pairs

_STEM = re.compile(r".+-[0-9a-f]{8}")
_DTYPES = get_args(ModelConfig.model_fields["dtype"].annotation)
_COUNTS = re.compile(r"of ([\d,]+) positive and ([\d,]+) negative examples")
_COLUMNS = (["positive", "negative"], ["prompt", "positive", "negative"])


@dataclass(frozen=True)
class Saved:
    """A vector's file, called NAME-STAMP. The stamp is a digest of its pairs and the weights."""

    path: Path
    vectors: Vectors
    caveat: str = ""

    @property
    def name(self) -> str:
        return self.path.stem.rpartition("-")[0]

    @property
    def pairs_path(self) -> Path | None:
        beside = (self.path.with_suffix(suffix) for suffix in (".txt", ".jsonl", ".csv"))
        return next((path for path in beside if path.is_file()), None)

    def pairs_to_edit(self) -> str:
        """The pairs as they were typed."""
        if (path := self.pairs_path) is None:
            raise UserError(f"The pairs of {self.name} are not beside {self.path}.")
        return _as_lines(_text(path)) if path.suffix == ".jsonl" else _text(path)

    def write(self) -> None:
        self.vectors.write(_output(self.path))
        self.relist()

    def remove(self) -> bool:
        """Delete the vector if its receipt shows that the page wrote it, and say whether it did.

        Any other file is only marked, so that it is not listed again. The pairs always stay.
        """
        _output(self.path).remove()
        if is_left := self.path.exists():
            write_text(_unlisted_mark(self.path), "")
        return not is_left

    def relist(self) -> None:
        _unlisted_mark(self.path).unlink(missing_ok=True)


class SavedFolder:
    """The saved vectors of one model. Other models' may share the folder."""

    def __init__(self, folder: Path, backend: Backend) -> None:
        self._folder, self._backend = folder, backend

    def load(self) -> tuple[list[Saved], list[str]]:
        """This model's vectors, the oldest first, and a sentence on what was passed over."""
        found, notes, foreign = [], [], 0
        paths = [
            path
            for path in self._folder.glob("*.safetensors")
            if _STEM.fullmatch(path.stem) and path.is_file() and not _unlisted_mark(path).exists()
        ]
        for path in sorted(paths, key=lambda path: (path.stat().st_mtime_ns, path)):
            try:
                saved = self._if_of_this_model(Saved(path, load_vectors(path)))
            except (UserError, OSError) as error:
                notes.append(f"A saved vector is not listed. {error}")
                continue
            if saved:
                found.append(saved)
            else:
                foreign += 1
        if foreign:
            notes.append(f"Vectors of other models in {self._folder} are not listed: {foreign}.")
        return found, notes

    def make(self, reader: Reader, name: str, text: str) -> Saved:
        """Make a vector at every layer, and save it with its pairs."""
        if not text.strip():
            raise UserError("Paste some pairs first, one on each line.")
        with TemporaryDirectory(prefix="sotlab-") as scratch:
            write_text(typed := Path(scratch, "pairs.txt"), text)
            try:
                vectors = vectors_from_pairs(reader, typed)
            except UserError as error:
                message = str(error).replace(str(typed), "The pairs")
                raise UserError(re.sub(r", or name the file .*", ".", message)) from None
        stem = f"{name}-{self._stamp(text, reader.config.dtype)}"
        _output(self._folder / f"{stem}.txt").write_text(text)
        vectors.about.calibrated_on = f"{stem}.txt"
        Saved(path := self._folder / f"{stem}.safetensors", vectors).write()
        saved = Saved(path, load_vectors(path))
        return replace(saved, caveat=_unread_texts(saved))

    def _stamp(self, text: str, dtype: str) -> str:
        return digest([text, self._backend.fingerprint, dtype])[:8]

    def _if_of_this_model(self, saved: Saved) -> Saved | None:
        backend, vectors = self._backend, saved.vectors
        text = _text(saved.pairs_path) if saved.pairs_path else ""
        stems = {f"{saved.name}-{self._stamp(text, dtype)}" for dtype in _DTYPES}
        if saved.path.stem in stems:
            caveat = _unread_texts(saved)
        elif vectors.about.model != backend.name:
            return None
        elif saved.pairs_path:
            caveat = "The model's weights, or the file of its pairs, changed after it was made."
        else:
            caveat = "Its pairs are missing, so it is not known to be of these very weights."
        if len(vectors[min(vectors)]) != backend.width:
            return None
        vectors.check_meant_to_be_added("the playground")
        return replace(saved, caveat=caveat)


def _unread_texts(saved: Saved) -> str:
    """A caveat, if the vector was made from fewer texts than its pairs have."""
    path, counted = saved.pairs_path, _COUNTS.search(saved.vectors.about.method)
    if not (path and counted):
        return ""
    try:
        pairs = len(read_pairs(path)) // 2
    except UserError as error:
        return f"Its pairs cannot be read again. {error}"
    positives, negatives = counted.groups()
    if positives == negatives == f"{pairs:,}":
        return ""
    advice = "Shorten the longest." if path.suffix == ".txt" else "Press Edit, and make it again."
    return (
        f"Of its {pairs:,} pairs, only {positives} positive and {negatives} negative texts were "
        f"read. {advice}"
    )


def _as_lines(text: str) -> str:
    """JSON Lines as lines with bars, if those say the same."""
    with suppress(ValueError, TypeError):
        rows = [json.loads(line) for line in text.split("\n") if line.strip()]
        if all(type(row) is dict and list(row) in _COLUMNS for row in rows):
            cells = "".join(cell for row in rows for cell in row.values())
            if not re.search(r"[|\t\r\n]", cells):
                return "\n".join(" | ".join(row.values()) for row in rows)
    return text


def _text(path: Path) -> str:
    return path.read_bytes().decode(errors="replace")


def _output(path: Path) -> Output:
    return Output(path, ["play", path.stem], option="name")


def _unlisted_mark(path: Path) -> Path:
    return path.with_name(f".{path.name}.unlisted")
