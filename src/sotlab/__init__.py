"""sotlab's public API is the names in `__all__`. Everything else may change."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sotlab.engines.calls import Reply
    from sotlab.engines.config import ModelConfig, Sampling
    from sotlab.engines.model import Model
    from sotlab.engines.speaker import Speaker
    from sotlab.engines.steering import Steering
    from sotlab.errors import CallFailed, EngineError, UserError
    from sotlab.runs.journal import Journal

__all__ = [
    "CallFailed",
    "EngineError",
    "Journal",
    "Model",
    "ModelConfig",
    "Reply",
    "Sampling",
    "Speaker",
    "Steering",
    "UserError",
]

_HOMES = (
    "errors",
    "runs.journal",
    "engines.config",
    "engines.steering",
    "engines.calls",
    "engines.model",
    "engines.speaker",
)


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `sotlab --help` loads none of it.
    if name in __all__:
        for home in _HOMES:
            if found := getattr(import_module(f"sotlab.{home}"), name, None):
                return found
    raise AttributeError(f"module 'sotlab' has no attribute {name!r}")
