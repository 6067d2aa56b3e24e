"""report."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sotlab.cli.printing import show


def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Run folders.")],
    export: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write figures as SVG and PDF, and findings as CSV and LaTeX."),
    ] = None,
    findings: Annotated[
        bool, Option("--findings", help="Also print each run's answer and all of its findings.")
    ] = False,
) -> None:
    """Rebuild each run's report.html. Compare several, in the first one's comparison.html."""
    from sotlab.cli.answers import show_answer, show_sections
    from sotlab.report.comparison import Comparison
    from sotlab.report.export import export as export_files
    from sotlab.report.html import write_comparison, write_report
    from sotlab.report.stored import Stored
    from sotlab.runs.folder import Run

    for folder in folders:
        if findings:
            stored = Stored.read(Run(folder))
            show_answer(stored)
            show_sections(stored)
        show(str(write_report(Run(folder))))
    distinct = {folder.resolve(): folder for folder in folders}.values()
    if len(distinct) > 1 or export:
        comparison = Comparison([Stored.read(Run(folder)) for folder in distinct])
        if len(distinct) > 1:
            show(str(write_comparison(comparison, folders[0])))
        if export:
            for path in export_files(comparison, export):
                show(str(path))


COMMANDS = (report,)
