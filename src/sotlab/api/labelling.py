"""The lab's judges on a caller's own texts."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sotlab.api.commands import run_command
from sotlab.errors import UserError


def classify(
    texts: Iterable[str],
    *,
    judge: str | os.PathLike[str] = "cues",
    codebook: str | os.PathLike[str] = "default",
) -> list[dict[str, Any]]:
    """For each text, in order, what `sotlab classify --json` prints, less `id` and `model`."""
    # Each of these would iterate as something else: letters, keys or the names of columns.
    if isinstance(texts, str | Mapping) or hasattr(texts, "columns"):
        raise UserError("Give classify a list or a column of texts, as in classify([text]).")
    listed = list(texts)
    for place, text in enumerate(listed):
        if not isinstance(text, str):
            raise UserError(f"Text {place} is {text!r:.60}, and not a string. Mend or remove it.")
    if not listed:
        return []
    with TemporaryDirectory(prefix="sotlab-") as folder:
        file = Path(folder, "texts.jsonl")
        file.write_text("".join(json.dumps({"text": text}) + "\n" for text in listed))
        options = [f"--judge={os.fspath(judge)}", f"--codebook={os.fspath(codebook)}"]
        printed = run_command(["classify", str(file), "--json", *options])
    rows = (json.loads(line) for line in printed.splitlines())
    return [{key: row[key] for key in row if key not in ("id", "model")} for row in rows]
