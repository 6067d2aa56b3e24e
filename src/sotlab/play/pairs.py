"""A vector from pasted pairs, saved beside them."""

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


def vectors_from_pasted(reader: Reader, pairs: Pairs, folder: Path) -> Vectors:
    """Make and save a vector at every layer. A digest in the file's name keeps earlier ones."""
    suffix, text = ".txt", pairs.text
    if not text.strip():
        raise UserError("Paste some pairs first, one on each line.")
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
