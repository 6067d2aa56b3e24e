"""Whether a model can be had, found out without downloading its weights."""

import asyncio
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sotlab.api.doctor import Check
from sotlab.engines import hub
from sotlab.engines.config import ModelConfig
from sotlab.errors import CallFailed, EngineError, UserError
from sotlab.judging.config import JudgeConfig

_SECONDS = 10
_INDEX = "model.safetensors.index.json"


def models_in(settings: Any) -> Iterator[ModelConfig]:
    """Every model that a config names."""
    if isinstance(settings, ModelConfig):
        yield from [] if settings.script else [settings]
    elif isinstance(settings, BaseModel | dict):
        yield from models_in(list(dict(settings).values()))
    elif isinstance(settings, list | tuple):
        for child in settings:
            yield from models_in(child)
    is_llm_judge = isinstance(settings, JudgeConfig) and settings.model
    if is_llm_judge and settings.personas and settings.embedder:
        yield ModelConfig(name=settings.embedder)


def check_model(config: ModelConfig) -> Check:
    try:
        if config.url:
            detail = asyncio.run(_on_server(config))
        elif Path(config.name).is_dir():
            detail = _in_folder(config)
        else:
            detail = _in_cache(config) or _on_hub(config)
    except (UserError, EngineError, CallFailed) as error:
        return Check(config.name, "FAILED", str(error))
    return Check(config.name, "ok", detail)


async def _on_server(config: ModelConfig) -> str:
    from sotlab.engines.server_engine.engine import ServerEngine

    impatient = config.engine.model_copy(update={"timeout": _SECONDS, "retries": 0})
    server = ServerEngine(config.model_copy(update={"engine": impatient}))
    try:
        await server.connect(None)
    finally:
        await server.close()
    return f"served at {config.url}, {'with' if server.width else 'without'} steering"


def _lacking(folder: Path, *, weights: bool = True) -> str | None:
    """The first file that the folder should have, and does not."""
    needed = ["config.json"]
    if weights and (folder / _INDEX).exists():
        try:
            needed += json.loads((folder / _INDEX).read_bytes())["weight_map"].values()
        except (ValueError, LookupError, TypeError, AttributeError):
            return f"a readable {_INDEX}"
    elif weights and not any(folder.glob("*.safetensors")):
        needed.append("model.safetensors")
    if not any(any(folder.glob(pattern)) for pattern in ("tokenizer*", "vocab*", "*.model")):
        needed.append("tokenizer.json")
    return next((name for name in needed if not (folder / name).exists()), None)


def _size(folder: Path) -> str:
    return f"{sum(path.stat().st_size for path in folder.glob('*.safetensors')) / 1e9:.3g} GB"


def _in_folder(config: ModelConfig) -> str:
    folder = Path(config.name)
    if lacking := _lacking(folder, weights=config.variant.get("load_format") != "dummy"):
        raise UserError(f"The folder lacks {lacking}. Save the whole model there.")
    return f"a folder, with {_size(folder)} of weights"


def _in_cache(config: ModelConfig) -> str | None:
    folder = hub.cached_folder(config.name, config.revision)
    if folder and not _lacking(folder):
        return f"downloaded, with {_size(folder)} of weights"
    return None


def _on_hub(config: ModelConfig) -> str:
    """It takes the steps of a download, up to the large files."""
    files = hub.file_names(config.name, hub.resolve_commit(config.name, config.revision))
    if not {"model.safetensors", _INDEX} & set(files):
        raise UserError("It has no .safetensors weights, and no others are read. Convert them.")
    return "the hub will supply it"
