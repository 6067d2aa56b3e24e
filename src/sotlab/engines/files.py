"""A model's files on disk, and the fingerprint that names their contents."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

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

    def with_weights(self) -> Path:
        if not Path(self.config.name).is_dir():
            _download(self.config, self.fingerprint, ["*.safetensors"])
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
        commit = pinned if pinned and re.fullmatch("[0-9a-f]{40}", pinned) else None
        patterns = _SMALL_FILES + (["*.py"] if config.trust_remote_code else [])
        folder = _download(config, commit or config.revision, patterns)
        fingerprint = folder.name
    if not (folder / "config.json").exists():
        raise UserError(f"{config.name} has no config.json, so it is not a transformers model.")
    return ModelFiles(config, folder, fingerprint)


def cached_weight_bytes(config: ModelConfig) -> int | None:
    """The size of the weights if they are on this machine. Downloads nothing."""
    from huggingface_hub import try_to_load_from_cache

    folder = Path(config.name)
    if not folder.is_dir():
        try:
            found = try_to_load_from_cache(config.name, "config.json", revision=config.revision)
        except ValueError:
            return None
        if not isinstance(found, str):
            return None
        folder = Path(found).parent
    return sum(path.stat().st_size for path in folder.glob("*.safetensors")) or None


def file_digest(path: Path) -> str:
    status = path.stat()
    return _file_digest(path.resolve(), status.st_size, status.st_ctime_ns)


@cache
def _file_digest(path: Path, _size: int, _changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _download(config: ModelConfig, revision: str | None, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class LateBar(tqdm):
        """Shows nothing for files that are already in the cache."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs | {"delay": 2})

    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", config.name):
        raise UserError(f"The model {config.name!r} is neither a folder nor a hub id.")
    try:
        return Path(
            snapshot_download(
                config.name,
                revision=revision,
                allow_patterns=patterns,
                ignore_patterns=["*/*", "consolidated*"],
                tqdm_class=LateBar,
            )
        )
    except (OSError, ValueError) as error:
        raise UserError(
            f"The model {config.name!r} is not a folder, and the hub did not supply it "
            f"({str(error).strip().splitlines()[0]}). Check the name and the network. "
            "For a gated model, run `hf auth login`."
        ) from None
