"""serve."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sotlab.errors import UserError

if TYPE_CHECKING:
    from sotlab.engines.config import ModelConfig
    from sotlab.plan.speakers import SpeakerConfig

Overrides = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Model settings, such as engine.tensor_parallel=2."),
]
MODEL_HELP = "A hub id, a folder, or a model's YAML file."


def serve(
    model: Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)],
    overrides: Overrides = None,
    layer: Annotated[
        list[int] | None,
        Option(metavar="N", help="A layer that requests may steer. By default, the middle one."),
    ] = None,
    no_steering: Annotated[
        bool, Option("--no-steering", help="Hook no layer, as for a judge.")
    ] = False,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=1, max=65535, help="The port.")] = 8000,
) -> None:
    """Start vLLM's OpenAI-compatible server, with per-request steering."""
    import asyncio

    from sotlab.engines.vllm_engine import serving

    layers = [f"engine.steer_layers={layer}"] if layer else []
    config = model_config(model, [*(overrides or []), *layers])
    if no_steering and config.engine.steer_layers:
        raise UserError("Give --no-steering, or layers to steer, but not both.")
    asyncio.run(serving.serve(config, host, port, steering=not no_steering))


def model_config(model: str, overrides: list[str]) -> "ModelConfig":
    """A model's settings, from its name or its YAML file, with the command line's overrides."""
    from sotlab.engines.config import ModelConfig
    from sotlab.runs.config import apply_overrides, validate

    return validate(ModelConfig, apply_overrides(_tree(model), overrides), model)


def speaker_config(speaker: str, overrides: list[str]) -> "SpeakerConfig":
    """A speaker's settings, from its YAML file, which has the key `model`, or from a model's."""
    from sotlab.plan.speakers import SpeakerConfig
    from sotlab.runs.config import apply_overrides, validate

    tree = _tree(speaker)
    tree = tree if "model" in tree else {"model": tree}
    if isinstance(tree["model"], str):
        tree["model"] = {"name": tree["model"]}
    return validate(SpeakerConfig, apply_overrides(tree, overrides), speaker)


def _tree(name: str) -> dict[str, Any]:
    from sotlab.runs.config import read_config

    return read_config(Path(name)) if name.endswith((".yaml", ".yml")) else {"name": name}
