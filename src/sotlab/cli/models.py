"""serve."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sotlab.errors import UserError

if TYPE_CHECKING:
    from sotlab.engines.config import ModelConfig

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
    from sotlab.engines.config import ModelConfig
    from sotlab.runs.config import apply_overrides, read_config, validate

    tree = read_config(Path(model)) if model.endswith((".yaml", ".yml")) else {"name": model}
    return validate(ModelConfig, apply_overrides(tree, overrides), model)
