"""A model's files on disk, and the fingerprint that names their contents."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from sotlab.engines import hub
from sotlab.engines.adapters import (
    Adapter,
    adapter_of,
    copy_files,
    merge,
    refuse_hub_adapter,
    refuse_shards,
)
from sotlab.engines.config import ModelConfig
from sotlab.errors import UserError
from sotlab.runs.atomic import replacing
from sotlab.runs.hashing import digest
from sotlab.text.lfs import refuse_lfs_pointer

_SMALL_FILES = ["*.json", "*.jinja", "*.model", "merges.txt", "*.tiktoken"]
# The files that decide what a model says, and so make its fingerprint.
_DECISIVE = re.compile(
    r"(generation_)?config\.json|tokenizer.*|chat_template.*|.*\.safetensors|.*\.py"
    r"|special_tokens_map\.json|added_tokens\.json|vocab\.json|merges\.txt"
)
_TOKENIZER = re.compile(
    r"tokenizer.*|special_tokens_map\.json|added_tokens\.json|vocab\.json|merges\.txt"
)


@dataclass(frozen=True)
class ModelFiles:
    """A model's folder, with its config and tokenizer. Hub weights are fetched when asked for."""

    config: ModelConfig
    folder: Path
    fingerprint: str
    """The hub commit, or a digest of the folder's weights, config and tokenizer."""

    def read_json(self, name: str) -> dict[str, Any]:
        """One of its JSON files, or an empty dict if it has no such file."""
        path = self.folder / name
        try:
            return json.loads(path.read_bytes()) if path.exists() else {}
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}: not valid JSON ({error}).") from None

    def shape(self, key: str) -> Any:
        """A value from config.json, or None."""
        config = self.read_json("config.json")
        # A multimodal model nests the settings of its language model.
        return config.get("text_config", config).get(key)

    @property
    def depth(self) -> int:
        """The number of decoder layers."""
        return self.shape("num_hidden_layers") or self.shape("n_layer") or 0

    @property
    def width(self) -> int:
        """The width of the residual stream."""
        return self.shape("hidden_size") or self.shape("n_embd") or 0

    def with_weights(self) -> Path:
        """The folder from which the weights load, once they are there."""
        if not Path(self.config.name).is_dir():
            refuse_hub_adapter(self.config.name, self.fingerprint)
            hub.download(self.config.name, self.fingerprint, ["*.safetensors"])
        dummy = self.config.variant.get("load_format") == "dummy"
        if not dummy and not any(self.folder.glob("*.safetensors")):
            raise UserError(f"{self.config.name} has no .safetensors weights. No others are read.")
        for weights in self.folder.glob("*.safetensors"):
            refuse_lfs_pointer(weights)
        return self.folder


@dataclass(frozen=True)
class MergedFiles(ModelFiles):
    """The files of a LoRA checkpoint, in the cache. Its weights are merged only when asked for."""

    adapter: Adapter
    base: ModelFiles

    def with_weights(self) -> Path:
        merged = self.folder / "merged"
        if not merged.is_dir():
            base = self.base.with_weights()
            with replacing(merged) as scratch:
                copy_files(_small_files(self.folder), scratch)
                merge(self.adapter, base, self.config, scratch)
        return merged


def locate(config: ModelConfig, pinned: str | None = None) -> ModelFiles:
    """Find a model. `pinned` holds a hub model to the commit that a run began with."""
    folder = Path(config.name)
    if not folder.is_dir():
        is_commit = pinned and re.fullmatch("[0-9a-f]{40}", pinned)
        commit = hub.resolve_commit(config.name, pinned if is_commit else config.revision)
        patterns = _SMALL_FILES + (["*.py"] if config.trust_remote_code else [])
        return _checked(ModelFiles(config, hub.download(config.name, commit, patterns), commit))
    refuse_shards(folder)
    adapter = adapter_of(config)
    names = sorted(path.name for path in folder.iterdir() if _DECISIVE.fullmatch(path.name))
    fingerprint = "sha256:" + digest({name: file_digest(folder / name) for name in names})
    files = ModelFiles(config, folder, fingerprint)
    return _with_adapter(files, adapter) if adapter else _checked(files)


def _checked(files: ModelFiles) -> ModelFiles:
    if not (files.folder / "config.json").exists():
        name = files.config.name
        raise UserError(f"{name} has no config.json, so it is not a transformers model.")
    return files


def _with_adapter(checkpoint: ModelFiles, adapter: Adapter) -> MergedFiles:
    """The files of a base model with this adapter, in a cache folder named for their contents."""
    from huggingface_hub import cached_assets_path

    try:
        base = locate(adapter.base) if adapter.base else _checked(checkpoint)
    except UserError as error:
        raise UserError(f"{adapter.files[0]} needs its base model. {error}") from None
    contents = digest([base.fingerprint, checkpoint.fingerprint, *map(file_digest, adapter.files)])
    saved = _small_files(checkpoint.folder)
    inherited = _small_files(base.folder)
    if any(_TOKENIZER.fullmatch(file.name) for file in saved):  # Two tokenizers must not be mixed.
        inherited = [file for file in inherited if not _TOKENIZER.fullmatch(file.name)]
    folder = cached_assets_path("sotlab", "adapters") / contents
    copy_files([*inherited, *saved], folder)
    return MergedFiles(checkpoint.config, folder, f"sha256:{contents}", adapter, base)


def _small_files(folder: Path) -> list[Path]:
    """A model's config, tokenizer and code."""
    return [
        file
        for file in folder.iterdir()
        if file.is_file()
        and file.suffix != ".safetensors"
        and (_DECISIVE.fullmatch(file.name) or file.suffix in (".model", ".tiktoken"))
    ]


def base_model(config: ModelConfig) -> ModelConfig:
    """The model that an adapter's folder names as its base. Any other model is its own base."""
    adapter = adapter_of(config)
    return adapter.base if adapter and adapter.base else config


def cached_weight_bytes(config: ModelConfig) -> int | None:
    """The size of the weights if they are on this machine. Downloads nothing."""
    config = base_model(config)
    local = Path(config.name)
    if not (folder := local if local.is_dir() else hub.cached_folder(config.name, config.revision)):
        return None
    return sum(path.stat().st_size for path in folder.glob("*.safetensors")) or None


def file_digest(path: Path) -> str:
    """The SHA-256 of a file, which is read again only if it has changed."""
    status = path.stat()
    return _file_digest(path.resolve(), status.st_size, status.st_ctime_ns)


@cache
def _file_digest(path: Path, _size: int, _changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
