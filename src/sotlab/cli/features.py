"""`sotlab features` and `sotlab steer`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast, get_args

from typer import Argument, Option, Typer

from sotlab.cli.printing import show, show_columns, show_table
from sotlab.errors import UserError, suggest

if TYPE_CHECKING:
    from sotlab.report.views import Grid
    from sotlab.studies.experiment import Experiment

app = Typer(
    help="Train, scan, find and show SAE features.", no_args_is_help=True, rich_markup_mode=None
)

Settings = Annotated[
    list[str] | None,
    Argument(
        metavar="[FILE] [KEY=VALUE]...", help="An experiment of the study `steering`, or its keys."
    ),
]
Out = Annotated[Path, Option(metavar="DIR", help="The run folder.")]
RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run of `demo` or `steering`.")]
SaeName = Annotated[str | None, Option(metavar="NAME", help="Which SAE, if the run has several.")]
_FOLDER = Path("runs/features")
_SHOWN = 20


@app.command()
def train(settings: Settings = None, out: Out = _FOLDER) -> None:
    """Train or load the SAE, and measure it on held-out text."""
    from sotlab.studies.features.pages import sae_grid

    experiment = _experiment(settings, out)
    experiment.run_until("sae")
    _show_grid(sae_grid(experiment.run.table("saes")))


@app.command()
def scan(
    settings: Settings = None,
    out: Out = _FOLDER,
    shard: Annotated[
        int | None, Option(metavar="I", min=0, help="Only store part I, from 0, of scan.shards.")
    ] = None,
) -> None:
    """Measure every feature, and list those that fire most on the target."""
    from sotlab.studies.features.inspection import scan_shard
    from sotlab.studies.features.pages import scan_grid

    experiment = _experiment(settings, out)
    if shard is not None:
        for path in scan_shard(experiment, shard):
            show(str(path))
        return
    experiment.run_until("scan")
    _show_grid(scan_grid(experiment.run.table("features").nlargest(_SHOWN, "contrast")))
    show(f"\nEvery feature: {experiment.run.table_path('features')}")


@app.command()
def find(settings: Settings = None, out: Out = _FOLDER) -> None:
    """Shortlist features, and screen them for producing the target."""
    from sotlab.studies.features.pages import candidate_grid

    experiment = _experiment(settings, out)
    experiment.run_until("screen")
    _show_grid(candidate_grid(experiment.run.table("candidates")))


@app.command("show")
def show_features(
    run: RunFolder,
    features: Annotated[
        list[int] | None,
        Argument(metavar="[FEATURE]...", help="By default, the one that it found."),
    ] = None,
    sae: SaeName = None,
) -> None:
    """Write a page about each feature."""
    from sotlab.studies.features.inspection import Inspection

    inspection = Inspection(run)
    wanted: list[int | None] = [*features] if features else [None]
    for index in wanted:
        show(str(inspection.write_page(inspection.feature(index, sae))))


def steer(
    run: RunFolder,
    prompt: Annotated[str, Argument(metavar="PROMPT", help="What the user says.")],
    overrides: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="Such as sampling.max_tokens=200."),
    ] = None,
    feature: Annotated[
        int | None, Option(metavar="N", help="By default, the one it found.")
    ] = None,
    sae: SaeName = None,
    dose: Annotated[
        list[float] | None, Option(metavar="X", help="Give several. By default 0, 0.3 and 0.6.")
    ] = None,
    unit: Annotated[
        str, Option(metavar="U", help="residual, max_activation, raw or norm.")
    ] = "residual",
    draw: Annotated[int, Option(metavar="N", help="Another number gives another sample.")] = 0,
) -> None:
    """Answer one prompt with a run's feature at several doses, side by side."""
    import asyncio

    from sotlab.features.doses import DoseUnit
    from sotlab.studies.features.inspection import Inspection
    from sotlab.studies.features.pages import feature_name

    if unit not in get_args(DoseUnit):
        raise UserError(f"Unknown unit {unit!r}. {suggest(unit, get_args(DoseUnit))}")
    inspection, doses = Inspection(run, overrides or []), dose or [0, 0.3, 0.6]
    row = inspection.feature(feature, sae)
    replies = asyncio.run(inspection.steer(row, prompt, doses, cast(DoseUnit, unit), draw))
    show(f"{feature_name(row).capitalize()} at {row['hook']}, in the unit {unit}.\n")
    show_columns(
        [
            (
                f"{given:g} (adds {own.added_norm:.3g})",
                reply.text + " [forced to answer]" * reply.forced + " [cut off]" * reply.truncated,
            )
            for given, (own, reply) in zip(doses, replies, strict=True)
        ]
    )


def _experiment(settings: list[str] | None, out: Path) -> "Experiment":
    from sotlab.runs.config import read_config
    from sotlab.studies.experiment import Experiment

    overrides, tree, source = list(settings or []), {"study": "steering"}, "features"
    if overrides and "=" not in overrides[0]:
        source = overrides.pop(0)
        tree = read_config(Path(source))
    experiment = Experiment(tree, source, overrides, out)
    if "sae" not in experiment.stages:
        raise UserError(f"{source}: the study {experiment.config.study!r} has no SAE.")
    return experiment


def _show_grid(grid: "Grid") -> None:
    show_table(grid.columns, grid.rows)
