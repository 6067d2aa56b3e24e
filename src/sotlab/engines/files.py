"""A model's files on disk, and the fingerprint that names their contents."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from sotlab.engines import hub
from sotlab.engines.config import ModelConfig
from sotlab.errors import UserError
from sotlab.runs.hashing import digest

_SMALL_FILES = ["*.json", "*.jinja", "*.model", "merges.txt", "*.tiktoken"]
_DECISIVE = re.compile(
    r"(generation_)?config\.json|tokenizer.*|chat_template.*|.*\.safetensors|.*\.py"
    r"|special_tokens_map\.json|added_tokens\.json|vocab\.json|merges\.txt"
)


@dataclass(frozen=True)
class ModelFiles:
    """The config and tokenizer are on disk. Hub weights are fetched only when asked for."""

    config: ModelConfig
    folder: Path
    fingerprint: str
    """The hub commit, or a digest of the folder's weights, config and tokenizer."""

    def read_json(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        try:
            return json.loads(path.read_bytes()) if path.exists() else {}
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}: not valid JSON ({error}).") from None

    def shape(self, key: str) -> Any:
        config = self.read_json("config.json")
        return config.get("text_config", config).get(key)

    @property
    def depth(self) -> int:
        return self.shape("num_hidden_layers") or self.shape("n_layer") or 0

    def with_weights(self) -> Path:
        if not Path(self.config.name).is_dir():
            hub.download(self.config.name, self.fingerprint, ["*.safetensors"])
        dummy = self.config.variant.get("load_format") == "dummy"
        if not dummy and not any(self.folder.glob("*.safetensors")):
            raise UserError(f"{self.config.name} has no .safetensors weights. No others are read.")
        return self.folder


def locate(config: ModelConfig, pinned: str | None = None) -> ModelFiles:
    """Find a model. `pinned` holds a hub model to the commit that a run began with."""
    folder = Path(config.name)
    if folder.is_dir():
        names = sorted(path.name for path in folder.iterdir() if _DECISIVE.fullmatch(path.name))
        fingerprint = "sha256:" + digest({name: file_digest(folder / name) for name in names})
    else:
        is_commit = pinned and re.fullmatch("[0-9a-f]{40}", pinned)
        fingerprint = hub.resolve_commit(config.name, pinned if is_commit else config.revision)
        patterns = _SMALL_FILES + (["*.py"] if config.trust_remote_code else [])
        folder = hub.download(config.name, fingerprint, patterns)
    if not (folder / "config.json").exists():
        raise UserError(f"{config.name} has no config.json, so it is not a transformers model.")
    return ModelFiles(config, folder, fingerprint)


def cached_weight_bytes(config: ModelConfig) -> int | None:
    """The size of the weights if they are on this machine. Downloads nothing."""
    local = Path(config.name)
    if not (folder := local if local.is_dir() else hub.cached_folder(config.name, config.revision)):
        return None
    return sum(path.stat().st_size for path in folder.glob("*.safetensors")) or None


def file_digest(path: Path) -> str:
    status = path.stat()
    return _file_digest(path.resolve(), status.st_size, status.st_ctime_ns)


@cache
def _file_digest(path: Path, _size: int, _changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
