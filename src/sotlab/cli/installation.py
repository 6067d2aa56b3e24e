"""doctor."""

from typing import Annotated

from typer import Exit, Option

from sotlab.cli.models import MODEL_HELP, Overrides, model_config
from sotlab.cli.printing import show, show_table
from sotlab.errors import UserError


def doctor(
    overrides: Overrides = None,
    steering: Annotated[
        str | None, Option(metavar="MODEL", help=f"Test steering on vLLM. {MODEL_HELP}")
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


COMMANDS = (doctor,)
