"""report."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from sotlab.cli.printing import show


def report(folders: Annotated[list[Path], Argument(metavar="DIR...", help="Run folders.")]) -> None:
    """Rebuild each run's report.html from its stored findings."""
    from sotlab.report.html import write_report
    from sotlab.runs.folder import Run

    for folder in folders:
        show(str(write_report(Run(folder))))


COMMANDS = (report,)
