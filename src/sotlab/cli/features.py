"""`sotlab features`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from sotlab.cli.printing import show, show_table
from sotlab.errors import UserError

if TYPE_CHECKING:
    from sotlab.plan.experiment import Experiment
    from sotlab.report.views import Grid

app = Typer(
    help="Train, scan, find and show SAE features.", no_args_is_help=True, rich_markup_mode=None
)

Settings = Annotated[
    list[str] | None,
    Argument(
        metavar="[FILE] [KEY=VALUE]...", help="An experiment that finds a feature, or its keys."
    ),
]
Out = Annotated[Path, Option(metavar="DIR", help="The run folder.")]
RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run that has an SAE.")]
SaeName = Annotated[str | None, Option(metavar="NAME", help="Which SAE, if the run has several.")]
_FOLDER = Path("runs/features")
_SHOWN = 20


@app.command()
def train(settings: Settings = None, out: Out = _FOLDER) -> None:
    """Train or load the SAE, and measure it on held-out text."""
    from sotlab.plan.features.pages import sae_grid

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
    from sotlab.api.inspection import scan_shard
    from sotlab.plan.features.pages import scan_grid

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
    from sotlab.plan.features.pages import candidate_grid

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
    from sotlab.api.inspection import Inspection

    inspection = Inspection(run)
    wanted: list[int | None] = [*features] if features else [None]
    for index in wanted:
        show(str(inspection.write_page(inspection.feature(index, sae))))


def _experiment(settings: list[str] | None, out: Path) -> "Experiment":
    """The experiment in a file, or by default the study `steering`, with any overrides."""
    from sotlab.plan.experiment import Experiment
    from sotlab.runs.config import read_config

    overrides, tree, source = list(settings or []), {"study": "steering"}, "features"
    if overrides and "=" not in overrides[0]:
        source = overrides.pop(0)
        tree = read_config(Path(source))
    experiment = Experiment(tree, source, overrides, out)
    if experiment.config.sweep:
        raise UserError(f"{source}: give one point of the sweep, with sweep=null.")
    if "sae" not in experiment.stages:
        raise UserError(f"{source}: the study {experiment.config.study!r} has no SAE.")
    return experiment


def _show_grid(grid: "Grid") -> None:
    show_table(grid.columns, grid.rows)
