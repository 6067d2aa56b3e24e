"""demo and run."""

import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sotlab.cli.printing import show, show_table
from sotlab.errors import UserError

if TYPE_CHECKING:
    from sotlab.plan.experiment import Experiment
    from sotlab.runs.stages import StageModel

File = Annotated[Path, Argument(metavar="FILE", help="The experiment, in YAML.")]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings, such as seed=1.")
]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run folder. By default, under runs/.")]
DryRun = Annotated[bool, Option("--dry-run", help="Check the config and estimate the cost.")]
Smoke = Annotated[bool, Option("--smoke", help="Take every stage through a few items and tokens.")]

_BYTES_PER_CALL, _BYTES_PER_TOKEN = 1500, 20  # In the journal and the tables together.


def demo(
    overrides: Overrides = None, out: Out = None, dry_run: DryRun = False, smoke: Smoke = False
) -> None:
    """Generate, classify, find a feature, steer it, train with RL, report."""
    from sotlab.plan.experiment import Experiment

    out = out or default_folder("demo", smoke)
    carry_out(Experiment({"study": "demo"}, "demo", overrides or [], out, smoke), dry_run)


def run(
    file: File,
    overrides: Overrides = None,
    out: Out = None,
    dry_run: DryRun = False,
    smoke: Smoke = False,
    stage: Annotated[str | None, Option(metavar="NAME", help="Run only this stage.")] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="With --stage: only journal shard I, from 0, of N.")
    ] = None,
    servers: Annotated[
        str | None,
        Option(metavar="C", help="With --stage: start its servers, as this cluster file says."),
    ] = None,
    analyse: Annotated[
        bool, Option("--analyse", help="Run no stage. Make the findings from the finished tables.")
    ] = False,
) -> None:
    """Run or resume an experiment."""
    from sotlab.runs.stages import Shard

    if (servers and not stage) or (analyse and stage):
        raise UserError("--servers goes with --stage, and --analyse without it.")
    part = None
    if shard is not None:
        numbers = re.fullmatch(r"(\d+)/(\d+)", shard)
        if not stage or not numbers or int(numbers[1]) >= int(numbers[2]):
            raise UserError("--shard goes with --stage, and counts from 0, as in --shard 0/4.")
        part = Shard(int(numbers[1]), int(numbers[2]))
    experiment = experiment_in(file, overrides, out, smoke)
    if stage and not dry_run:
        with _servers(experiment, stage, servers):
            experiment.run_one(stage, part)
    else:
        carry_out(experiment, dry_run, analyse)


def experiment_in(
    file: Path, overrides: list[str] | None, out: Path | None, smoke: bool, on_cluster: bool = False
) -> "Experiment":
    from sotlab.plan.experiment import Experiment
    from sotlab.runs.config import read_config

    folder = file.resolve().parent
    if out is None and file.name == "config.yaml" and (folder / "manifest.json").exists():
        out = file.parent
    out = out or default_folder(f"{folder.name}-{file.stem}", smoke)
    return Experiment(
        read_config(file), str(file), overrides or [], out, smoke, on_cluster=on_cluster
    )


def _servers(
    experiment: "Experiment", stage: str, cluster: str | None
) -> AbstractContextManager[None]:
    if cluster is None or stage not in experiment.stages:
        return nullcontext()
    from sotlab.cluster.config import load_cluster
    from sotlab.cluster.servers import serving

    return serving(experiment.stages[stage], load_cluster(cluster))


def default_folder(name: str, smoke: bool) -> Path:
    return Path("runs") / (f"{name}-smoke" if smoke else name)


def carry_out(experiment: "Experiment", dry_run: bool, only_analyse: bool = False) -> None:
    if dry_run:
        experiment.check()
        for earlier in experiment.missing:
            show(f"First, {earlier.run.path} is built:")
            _show_plan(earlier)
            show()
        if experiment.missing:
            show(f"Then {experiment.run.path}:")
        _show_plan(experiment)
        return
    if only_analyse:
        from sotlab.cluster.remaining import unfinished_stage

        # `analyse` itself deals with edited inputs, and with tables of an earlier format.
        run = experiment.run
        is_current = not run.results.is_outdated and not run.edited_inputs(experiment.config)
        if is_current and (name := unfinished_stage(experiment)):
            raise UserError(f"The stage {name!r} is not finished. Run or submit the experiment.")
    if experiment.config.smoke:
        show("A smoke run: it tests the machinery, and its numbers mean nothing.")
    report = experiment.analyse() if only_analyse else experiment.run_all()
    from sotlab.cli.answers import show_answer
    from sotlab.report.stored import Stored

    show_answer(Stored.read(experiment.run))
    show(f"\nReport: {report}")


def _show_plan(experiment: "Experiment") -> None:
    stages = list(experiment.stages.values())
    show_table(
        ["stage", "calls", "new tokens, at most", "does"],
        ([s.name, f"{s.cost.calls:,}", f"{s.cost.tokens:,}", s.description] for s in stages),
    )
    calls, tokens = sum(s.cost.calls for s in stages), sum(s.cost.tokens for s in stages)
    disk = calls * _BYTES_PER_CALL + tokens * _BYTES_PER_TOKEN
    show(f"\nIn all: {calls:,} calls and {tokens:,} tokens.")
    for stage in stages:
        if stage.cost.input_tokens:
            show(f"The stage {stage.name} sends about {stage.cost.input_tokens:,} input tokens.")
    size = f"{disk / 1e9:,.1f} GB" if disk >= 1e9 else f"{disk / 1e6:.1f} MB"
    show(f"Disk: about {size} in {experiment.run.path}, beside models and checkpoints.")
    models = [model for stage in stages for model in (*stage.models, *stage.partners)]
    for model in {model.name: model for model in models}.values():
        show(f"GPU memory for {model.name}: {_memory(model)}.")
    for stage in stages:
        if not stage.training or getattr(stage.training, "vectors", None):
            continue  # It saves no weights.
        for model in stage.models:
            if weights := model.weight_bytes():
                show(
                    f"Disk for {stage.name}: up to {2 * weights / 1e9:.3g} GB a checkpoint of "
                    f"{model.name}, and three times that for a trainer's state."
                )


def _memory(model: "StageModel") -> str:
    from sotlab.engines.memory import files_at_hand, kv_cache_bytes, stored_bytes
    from sotlab.engines.model import Model

    if not (isinstance(model, Model) and (files := files_at_hand(model.config))):
        return "unknown until it is here"
    weights, cache = stored_bytes(files) / 1e9, kv_cache_bytes(files) / 1e9
    return f"{weights:.3g} GB of weights, and {cache:.2g} GB for one request's KV cache"


COMMANDS = (demo, run)
