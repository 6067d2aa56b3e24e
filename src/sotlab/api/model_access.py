"""Whether a model can be had, found out without downloading or loading it."""

import asyncio
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, RevisionNotFoundError
from pydantic import BaseModel

from sotlab.api.doctor import Check
from sotlab.engines.config import ModelConfig
from sotlab.errors import CallFailed, EngineError, UserError
from sotlab.judging.config import JudgeConfig

_SECONDS = 10
_INDEX = "model.safetensors.index.json"


def models_in(settings: Any) -> Iterator[ModelConfig]:
    """Every model that a config names."""
    if isinstance(settings, ModelConfig):
        yield settings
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
    try:
        found = try_to_load_from_cache(config.name, "config.json", revision=config.revision)
    except HFValidationError:
        return None
    if isinstance(found, str) and not _lacking(folder := Path(found).parent):
        return f"downloaded, with {_size(folder)} of weights"
    return None


def _on_hub(config: ModelConfig) -> str:
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", config.name):
        raise UserError("It is neither a folder nor a hub id. Check the name.")
    if constants.HF_HUB_OFFLINE:
        raise UserError("It is not downloaded, and HF_HUB_OFFLINE is set. Download it online.")
    if not _hub_has(config, "config.json"):
        raise UserError("The hub has no config.json under that name. Check the name.")
    if not _hub_has(config, "model.safetensors") and not _hub_has(config, _INDEX):
        raise UserError("It has no .safetensors weights, and no others are read. Convert them.")
    return "the hub will supply it"


def _hub_has(config: ModelConfig, file: str) -> bool:
    try:
        url = hf_hub_url(config.name, file, revision=config.revision)
        get_hf_file_metadata(url, timeout=_SECONDS)
    except RevisionNotFoundError:
        raise UserError(f"The hub has no revision {config.revision!r} of it.") from None
    except HfHubHTTPError as error:
        if (status := error.response.status_code) == 404:
            return False
        refused = "Check the name. If it is gated, accept its terms and run `hf auth login`."
        fix = refused if status in (401, 403) else "Try again later."
        raise UserError(f"The hub answered {status}. {fix}") from None
    except HFValidationError:
        raise UserError("It is neither a folder nor a hub id. Check the name.") from None
    except Exception as error:  # The hub's HTTP library, and so its errors, vary by release.
        raise UserError(
            f"It is not downloaded, and the hub cannot be reached ({type(error).__name__}). "
            "Check the network, or download it where there is one."
        ) from None
    return True
