"""The contents of the files that a config names, so that an edit is noticed."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from sotlab.runs.hashing import digest, digest_file
from sotlab.runs.manifest import Manifest
from sotlab.runs.plugins import plugin_file
from sotlab.runs.settings import Role, keys_with_roles

WEIGHTS = "weights:"
"""Starts the digest of a model's folder."""
_NAME_FILES = ("source", "name", "codebook", "chat_template")
"""Keys whose text may be a path, or else a hub id or a built-in name."""
_OF_A_MODEL = ("*.safetensors", "adapter_config.json", "lora_adapter/*")


def input_digests(configs: Iterable[BaseModel], also: Iterable[Path] = ()) -> dict[str, str]:
    """A digest of each file that the configs name, and of those in `also`, by path.

    What does not exist here is left out.
    """
    paths = set(also)
    for config in configs:
        paths.update(_typed_paths(config))
        for key, role, value in keys_with_roles(config):
            if role is not Role.EXECUTION:
                paths.update(_named_paths(key, value))
    return {str(path): version for path in sorted(paths) if (version := _digest(path))}


def _typed_paths(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            if Role.EXECUTION not in field.metadata:
                yield from _typed_paths(getattr(value, name))
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _typed_paths(item)


def _named_paths(key: str, value: Any) -> Iterator[Path]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _named_paths(name, item)
    elif isinstance(value, list):
        for item in value:
            yield from _named_paths(key, item)
    elif isinstance(value, str) and value:
        if file := plugin_file(value):
            yield file
        elif key.rpartition(".")[2] in _NAME_FILES:
            yield Path(value)


def _digest(path: Path) -> str | None:
    """The digest of a file, a run's results, a model's weights or a folder's files."""
    try:
        if not path.is_dir():
            return digest_file(path) if path.is_file() else None
        if (manifest := path / "manifest.json").is_file():
            return Manifest.model_validate_json(manifest.read_bytes()).results_digest
        is_model = any((path / name).is_file() for name in ("config.json", "adapter_config.json"))
        files = sorted(chain(*map(path.glob, _OF_A_MODEL if is_model else ["[!.]*"])))
        digests = [(file.name, digest_file(file)) for file in files if file.is_file()]
        return (WEIGHTS if is_model else "") + digest(digests)
    except (OSError, ValueError, ValidationError):
        return None  # Whatever reads it says what is wrong.
