"""A run's figures and findings, or a comparison's, as files for a paper."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from sotlab.report.answer import Answer
from sotlab.report.comparison import Comparison
from sotlab.report.images import image
from sotlab.report.latex import to_latex
from sotlab.report.plots import Plot
from sotlab.report.spreadsheet import to_csv
from sotlab.report.stored import COLUMNS
from sotlab.report.views import Coefficients, Curve, HeatMap, Levels, Overlay
from sotlab.runs.outputs import Output
from sotlab.stats.finding import Finding


def export(comparison: Comparison, folder: Path) -> list[Path]:
    """Write the findings as CSV and LaTeX, with one run's figures or several runs' overlaid
    curves."""
    several = len(comparison.runs) > 1
    rows = [
        {"run": name} | row for name, stored in comparison.runs.items() for row in stored.records()
    ]
    tables = to_latex(comparison.sections, comparison.warnings, name_runs=several)
    files = {
        "findings.csv": to_csv(rows, ["run", *COLUMNS]).encode(),
        "findings.tex": tables.encode(),
    }
    notes = [
        f"{', '.join(runs)}: {text}" if several else text
        for text, runs in comparison.warnings.items()
    ]
    for section, view, findings in _plots(comparison):
        stem = _free_stem(f"{section} {view.title}", files)
        heading, figure = [view.title, section, *notes], _labelled(view)
        files[f"{stem}.svg"] = image(figure, findings, "svg", heading)
        files[f"{stem}.pdf"] = image(figure, findings, "pdf", heading)
    _write(files, folder)
    return [folder / name for name in files]


def _labelled(view: Plot) -> Plot:
    """The plot with a name on each axis that lacks one, as a paper's figure needs them."""
    match view:
        case Curve() | Overlay():
            labels = {"y_label": view.title}
        case Coefficients():
            labels = {"y_label": "finding"}
        case Levels():
            labels = {"y_label": "arm"}
        case HeatMap():
            labels = {"x_label": "column", "y_label": "row", "value_label": view.title}
        case _:
            labels = {}
    return view.model_copy(update={k: text for k, text in labels.items() if not getattr(view, k)})


def _write(files: Mapping[str, bytes], folder: Path) -> None:
    """Replace the last export, which its run can draw again. A file that was edited is refused."""

    def output(name: str) -> Output:
        return Output(folder / name, "export", "--export")

    for name, contents in files.items():
        if not ((folder / name).is_file() and (folder / name).read_bytes() == contents):
            output(name).check()
    for name, contents in files.items():
        with output(name).replacing() as scratch:
            scratch.write_bytes(contents)
    for path in list(folder.iterdir()):  # An old figure must not stay beside new findings.
        if path.name not in files:
            output(path.name).remove()


def _plots(comparison: Comparison) -> Iterator[tuple[str, Plot, Mapping[str, Finding]]]:
    first, *others = comparison.runs.values()
    if others:
        yield from (
            (section.title, view, {})
            for section in comparison.sections
            for view in section.overlays
        )
        return
    sections = first.named.page.sections
    for section in sections:
        plots = (view for view in section.views if isinstance(view, Plot))
        yield from ((section.title, view, first.findings) for view in plots)
    for panel in Answer.of(first.page, first.findings).picture:
        if not any(panel in section.views for section in sections):
            yield "The answer", panel, first.findings


def _free_stem(title: str, taken: Mapping[str, bytes]) -> str:
    stem = base = "-".join(re.findall("[a-z0-9]+", title.lower()))[:120] or "figure"
    copies = 1
    while f"{stem}.svg" in taken:
        copies += 1
        stem = f"{base}-{copies}"
    return stem
