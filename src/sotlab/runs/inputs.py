"""The contents of the files that a config names, so that an edit is noticed."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from sotlab.runs.hashing import digest
from sotlab.runs.manifest import Manifest
from sotlab.runs.settings import Role, keys_with_roles

WEIGHTS = "weights:"
"""Starts the digest of a model's folder."""
_NAME_FILES = {
    *("path", "source", "name", "codebook", "protocol", "chat_template"),
    *("vector", "folder", "run", "pairs", "norm_files", "imports"),
}
_WHOLE_BYTES, _SAMPLES, _SAMPLE_BYTES = 2**24, 256, 2**14


def input_digests(config: BaseModel) -> dict[str, str]:
    """By path. What does not exist here is left out."""
    leaves = (own for own in keys_with_roles(config) if own[1] is not Role.EXECUTION)
    named = (name for key, _, value in leaves for name in _names(_last(key), value))
    paths = {Path(name.rpartition(":")[0] if ".py:" in name else name) for name in named if name}
    return {str(path): found for path in sorted(paths) if (found := _digest(path))}


def _last(key: str) -> str:
    return key.rpartition(".")[2]


def _names(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, own in value.items():
            yield from _names(key if key == "imports" else name, own)
    elif isinstance(value, list):
        for own in value:
            yield from _names(key, own)
    elif isinstance(value, str) and key in _NAME_FILES:
        yield value


def _digest(path: Path) -> str | None:
    try:
        if not path.is_dir():
            return _of_file(path) if path.is_file() else None
        if (manifest := path / "manifest.json").is_file():
            return Manifest.model_validate_json(manifest.read_bytes()).results_digest
        is_model = (path / "config.json").is_file()
        files = sorted(path.glob("*.safetensors" if is_model else "[!.]*"))
        each = [(own.name, _of_file(own)) for own in files if own.is_file()]
        return (WEIGHTS if is_model else "") + digest(each)
    except (OSError, ValueError, ValidationError):
        return None  # Whatever reads it says what is wrong.


def _of_file(path: Path) -> str:
    """Large weights are only sampled, since any training changes them all over."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if size <= _WHOLE_BYTES or path.suffix != ".safetensors":
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
        found = hashlib.sha256(b"%d" % size)
        for start in range(0, size, size // _SAMPLES):
            file.seek(start)
            found.update(file.read(_SAMPLE_BYTES))
        return found.hexdigest()[:32]
