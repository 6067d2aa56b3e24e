"""A vector from pasted pairs, saved beside them."""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from sotlab.engines.reader import Reader
from sotlab.errors import UserError
from sotlab.play.settings import Pairs
from sotlab.runs.atomic import write_text
from sotlab.runs.hashing import digest
from sotlab.runs.outputs import Output
from sotlab.vectors.files import load_vectors
from sotlab.vectors.layered import Vectors
from sotlab.vectors.making import vectors_from_pairs
from sotlab.vectors.pairs import is_header

_FIELDS = {2: ("positive", "negative"), 3: ("prompt", "positive", "negative")}


def vectors_from_pasted(reader: Reader, pairs: Pairs, folder: Path) -> Vectors:
    """Make and save a vector at every layer. A digest in the file's name keeps earlier ones."""
    suffix, text = _as_file(pairs.text)
    with TemporaryDirectory(prefix="sotlab-") as scratch:
        write_text(file := Path(scratch, f"pairs{suffix}"), text)
        try:
            vectors = vectors_from_pairs(reader, file)
        except UserError as error:
            raise UserError(str(error).replace(str(file), "The pairs")) from None
    stem = f"{pairs.name}-{digest([text, reader.files.fingerprint, reader.config.dtype])[:8]}"
    kept, saved = (
        Output(folder / f"{stem}{ending}", ["play", stem], option="name")
        for ending in (suffix, ".safetensors")
    )
    kept.write_text(text)
    vectors.about.calibrated_on = kept.path.name
    vectors.write(saved)
    return load_vectors(saved.path)


def _as_file(text: str) -> tuple[str, str]:
    """A suffix and contents that `sotlab vector --pairs` reads, with the lines where they were."""
    if not text.strip():
        raise UserError("Paste some pairs first, one on each line.")
    if re.match(r"\s*(\{|\[\s*\{)", text):
        return ".jsonl", text
    if is_header(text.strip().splitlines()[0]):
        return ".csv", text
    lines = enumerate(text.split("\n"), 1)
    return ".jsonl", "".join(f"{_as_json(line, number)}\n" for number, line in lines)


def _as_json(line: str, number: int) -> str:
    if not line.strip():
        return ""
    # A tab beside a bar is only padding.
    by_tabs = "\t" in line.strip() and not re.search(r"\t *\||\| *\t", line)
    cells = [cell.strip() for cell in line.split("\t" if by_tabs else "|")]
    if len(cells) not in _FIELDS:
        raise UserError(
            f"The pairs, line {number}: write `positive | negative`, or `prompt | positive | "
            "negative`. If a text holds a | itself, part them with tabs."
        )
    return json.dumps(dict(zip(_FIELDS[len(cells)], cells, strict=True)), ensure_ascii=False)
