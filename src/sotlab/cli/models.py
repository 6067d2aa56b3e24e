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
    """Start vLLM's OpenAI-compatible server, with per-request steering.

    A request to /v1/completions or /v1/chat/completions steers by its vllm_xargs. A vector is a
    list of numbers, or the base64 of little-endian float32. This one steers where a probe fires,
    and needs --layer 10 --layer 15:

    \b
    {"prompt": "23 times 4 is", "vllm_xargs": {
      "steer_layer": 15, "steer_vector": "BASE64", "steer_scale": 2,
      "steer_when": {"layer": 10, "vector": "BASE64", "bias": -3.5}}}

    The other keys are steer_mode, steer_tokens, steer_only_at, steer_window and steer_encoder.
    steer_when may be {"rate": 0.1, "seed": 0}, for a random gate. steer_list holds several
    steerings, whose fields lack "steer_". steer_probes holds objects with layer and vector, and
    optionally bias and threshold.

    Invalid steering gets a 400, and a steered reply has the header x-sotlab-steered. Anything more
    than one ungated add or ablate needs one prompt and one reply. Its response, or last chunk, then
    has the field steering, with steered_spans and readings.

    The server declares its weights on every reply, so it shares a journal with local engines. Run
    the same version of sotlab on both sides. With a key, it answers only /health without it.
    """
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
