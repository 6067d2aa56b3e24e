"""A run's figures and findings, or a comparison's, as files for a paper."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sotlab.errors import UserError
from sotlab.report.comparison import Comparison
from sotlab.report.images import image
from sotlab.report.latex import to_latex
from sotlab.report.plots import Plot
from sotlab.report.spreadsheet import to_csv
from sotlab.report.stored import COLUMNS
from sotlab.runs.atomic import replacing, write_text
from sotlab.stats.finding import Finding

_LISTING = ".sotlab-export"
"""Names the files of the last export, which are the only ones that the next may replace."""


def export(comparison: Comparison, folder: Path) -> list[Path]:
    """Of one run, all of its figures. Of several, their overlaid curves."""
    several = len(comparison.runs) > 1
    rows = [{"run": name} | row for name, own in comparison.runs.items() for row in own.records()]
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
        # The titles are all that names the vertical axis.
        heading = [section, view.title, *notes]
        files[f"{stem}.svg"] = image(view, findings, "svg", heading)
        files[f"{stem}.pdf"] = image(view, findings, "pdf", heading)
    _make_room(folder, list(files))
    for name, contents in files.items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(contents)
    return [folder / name for name in files]


def _plots(comparison: Comparison) -> Iterator[tuple[str, Plot, Mapping[str, Finding]]]:
    first, *others = comparison.runs.values()
    if others:
        yield from ((own.title, view, {}) for own in comparison.sections for view in own.overlays)
        return
    for section in first.page.sections:
        plots = (view for view in section.views if isinstance(view, Plot))
        yield from ((section.title, view, first.findings) for view in plots)


def _free_stem(title: str, taken: Mapping[str, bytes]) -> str:
    stem = base = "-".join(re.findall("[a-z0-9]+", title.lower()))[:120] or "figure"
    copies = 1
    while f"{stem}.svg" in taken:
        copies += 1
        stem = f"{base}-{copies}"
    return stem


def _make_room(folder: Path, names: Sequence[str]) -> None:
    """An old figure must not stay beside new findings, and a user's file must not be lost."""
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise UserError(f"{folder} is a file, or is under one. Give --export a folder.")
    listing = folder / _LISTING
    present = {path.name for path in folder.iterdir()} if folder.exists() else set()
    ours = present & set(listing.read_text().splitlines()) if listing.exists() else set()
    for name in (name for name in names if name in present - ours):
        raise UserError(
            f"{folder / name} exists, and no export wrote it. Move it, or choose another --export."
        )
    for name in ours.difference(names):
        (folder / name).unlink()
    write_text(listing, "".join(f"{name}\n" for name in names))
