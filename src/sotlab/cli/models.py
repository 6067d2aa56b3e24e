"""serve and doctor."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from sotlab.cli.printing import show, show_table
from sotlab.errors import UserError

if TYPE_CHECKING:
    from sotlab.engines.config import ModelConfig

Overrides = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Model settings, such as engine.tensor_parallel=2."),
]
_MODEL_HELP = "A hub id, a folder, or a model's YAML file."


def serve(
    model: Annotated[str, Argument(metavar="MODEL", help=_MODEL_HELP)],
    overrides: Overrides = None,
    layer: Annotated[
        list[int] | None,
        Option(metavar="N", help="A layer that requests may steer. By default, the middle one."),
    ] = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=1, max=65535, help="The port.")] = 8000,
) -> None:
    """Start vLLM's OpenAI-compatible server, with per-request steering."""
    import asyncio

    from sotlab.engines.vllm_engine import serving

    layers = [f"engine.steer_layers={layer}"] if layer else []
    asyncio.run(serving.serve(model_config(model, [*(overrides or []), *layers]), host, port))


def doctor(
    overrides: Overrides = None,
    steering: Annotated[
        str | None, Option(metavar="MODEL", help=f"Test steering on vLLM. {_MODEL_HELP}")
    ] = None,
) -> None:
    """Show what is installed, or test steering on this machine's vLLM."""
    import asyncio

    from sotlab.engines.config import ModelConfig
    from sotlab.engines.model import engine_kind
    from sotlab.runs.manifest import hardware, package_versions

    if overrides and not steering:
        raise UserError(f"To test a model, write: sotlab doctor --steering {overrides[0]}")
    machine = hardware()
    show(", ".join(f"{name} {version}" for name, version in package_versions().items()))
    show(f"{machine['cpu']}, {machine['cores']} cores, {', '.join(machine['gpus']) or 'no GPU'}")
    show(f"The automatic engine is {engine_kind(ModelConfig(name='any'))}.")
    if steering:
        from sotlab.engines.vllm_engine.doctor import examine

        examination = asyncio.run(examine(model_config(steering, overrides or [])))
        show(f"\n{examination.setting}")
        rows = ([check.name, check.verdict, check.detail] for check in examination.checks)
        show_table(["check", "result", "mean gap in log-probability"], rows)
        if any(check.verdict == "FAILED" for check in examination.checks):
            raise Exit(1)


def model_config(model: str, overrides: list[str]) -> "ModelConfig":
    from sotlab.engines.config import ModelConfig
    from sotlab.runs.config import apply_overrides, read_config, validate

    tree = read_config(Path(model)) if model.endswith((".yaml", ".yml")) else {"name": model}
    return validate(ModelConfig, apply_overrides(tree, overrides), model)
