"""init and doctor."""

from dataclasses import astuple, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from sotlab.cli.models import MODEL_HELP, model_config
from sotlab.cli.printing import show, show_table
from sotlab.errors import UserError
from sotlab.runs.bundled import bundled

if TYPE_CHECKING:
    from sotlab.engines.config import ModelConfig


def init(folder: Annotated[Path, Argument(metavar="DIR", help="Where to write them.")]) -> None:
    """Copy out the experiments and configs. A file that is already there is kept."""
    from sotlab.runs.atomic import replacing

    copies = {
        folder / name / source.relative_to(bundled(name)): source
        for name in ("experiments", "configs")
        for source in sorted(bundled(name).rglob("*"))
        if source.is_file() and "__pycache__" not in source.parts
    }
    for parent in sorted({parent for target in copies for parent in target.parents}):
        if (parent.exists() or parent.is_symlink()) and not parent.is_dir():
            raise UserError(f"{parent} is not a folder. Move it, or give init another folder.")
    there = [target for target in copies if target.exists() or target.is_symlink()]
    for target, source in copies.items():
        if target not in there:
            with replacing(target) as scratch:
                scratch.write_bytes(source.read_bytes())
    for target in there:
        if not target.is_file() or target.read_bytes() != copies[target].read_bytes():
            show(f"Kept your {target}, which differs from sotlab's.")
    kept = f", and left {len(there)} that were there already" if there else ""
    show(f"Wrote {len(copies) - len(there)} files in {folder.resolve()}{kept}.")
    show("From that folder, try: sotlab run experiments/demo/small.yaml --dry-run")


def doctor(
    overrides: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="Settings of the model, or of the experiment."),
    ] = None,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help=f"Check access to it. {MODEL_HELP}")
    ] = None,
    experiment: Annotated[
        Path | None, Option(metavar="FILE", help="Check access to every model that it names.")
    ] = None,
    steering: Annotated[
        str | None, Option(metavar="MODEL", help=f"Test steering on vLLM. {MODEL_HELP}")
    ] = None,
) -> None:
    """Check the GPU, versions, Slurm and access to models, or test steering on vLLM.

    Each check ends as ok, note or FAILED, and a failure exits 1. Without --steering it loads no
    model. --experiment checks speakers, judges and embedders, and not datasets or SAEs. Run it on a
    compute node to learn what a job there would find.

    --steering starts vLLM with so small a KV cache that it must chunk prompts, preempt requests and
    reuse slots. It compares the log-probabilities of every operation, gate and probe with those of
    an independent transformers hook. A check passes if the mean gap is within 0.005, or 0.08 in
    half precision, and the fault that it looks for would have given three times that.
    """
    from sotlab.engines.config import ModelConfig
    from sotlab.engines.model import engine_kind
    from sotlab.runs.manifest import hardware, package_versions

    chosen = [option for option in (model, experiment, steering) if option]
    if len(chosen) > 1:
        raise UserError("Give only one of --model, --experiment and --steering.")
    if overrides and not chosen:
        raise UserError(
            f"To test a model, write: sotlab doctor --steering {overrides[0]}. "
            "To check only that it can be had, use --model. For a file, use --experiment."
        )
    named = _models_of(experiment, overrides or []) if experiment else None
    named = [model_config(model, overrides or [])] if model else named
    machine = hardware()
    show(", ".join(f"{name} {version}" for name, version in package_versions().items()))
    show(f"{machine['cpu']}, {machine['cores']} cores, {', '.join(machine['gpus']) or 'no GPU'}")
    show(f"The automatic engine is {engine_kind(ModelConfig(name='any'))}.")
    if steering:
        verdicts = _test_steering(model_config(steering, overrides or []))
    else:
        verdicts = _check(machine["gpus"], named)
    if "FAILED" in verdicts:
        raise Exit(1)


def _models_of(file: Path, overrides: list[str]) -> list["ModelConfig"]:
    from sotlab.api.model_access import models_in
    from sotlab.plan.experiment import Experiment
    from sotlab.runs.config import read_config

    experiment = Experiment(read_config(file), str(file), overrides, Path("runs", file.stem))
    models = models_in(experiment.config)
    return list({(model.name, model.revision, model.url): model for model in models}.values())


def _check(gpus: list[str], named: list["ModelConfig"] | None) -> list[str]:
    from sotlab.api.doctor import Check, check_machine
    from sotlab.api.model_access import check_model
    from sotlab.plan.features.config import FeatureStudyConfig

    checks = [*check_machine(gpus), *map(check_model, named or [])]
    if named is None:
        # Nobody asked for the demo's model, so the lack of it is no failure.
        demo_check = check_model(FeatureStudyConfig.model_fields["model"].default)
        checks.append(
            demo_check if demo_check.verdict == "ok" else replace(demo_check, verdict="note")
        )
    elif not named:
        checks.append(Check("models", "note", "the experiment names none"))
    show()
    show_table(["check", "result", "detail"], map(astuple, checks))
    return [check.verdict for check in checks]


def _test_steering(config: "ModelConfig") -> list[str]:
    import asyncio

    from sotlab.engines.vllm_engine.doctor import examine

    examination = asyncio.run(examine(config))
    show(f"\n{examination.setting}")
    rows = ([check.name, check.verdict, check.detail] for check in examination.checks)
    show_table(["check", "result", "mean gap in log-probability"], rows)
    return [check.verdict for check in examination.checks]


COMMANDS = (init, doctor)
