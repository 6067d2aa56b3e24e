"""`sotlab judge`, and the options with which any command names its judge."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from sotlab.cli.printing import show, show_table
from sotlab.errors import UserError

if TYPE_CHECKING:
    from sotlab.judging.choosing import Panel
    from sotlab.runs.journal import Journal

app = Typer(help="Test a judge, or print a codebook.", no_args_is_help=True, rich_markup_mode=None)

Judges = Annotated[
    list[str] | None,
    Option(
        "--judge",
        metavar="J",
        help="cues (the default: rules, a lexical proxy), a model, or a judge's YAML file. "
        "Several vote.",
    ),
]
Wording = Annotated[str | None, Option(metavar="W", help="For an llm judge: strict or paper.")]
CodebookName = Annotated[str, Option(metavar="C", help="A built-in name, or a file.")]
Column = Annotated[str | None, Option(metavar="NAME", help="The field with the text.")]


@contextmanager
def journal_in(out: Path | None) -> Iterator["Journal"]:
    """A judge's calls are kept, so the same command resumes. `cues` makes none."""
    from sotlab.runs.journal import Journal

    if out and out.is_file():
        raise UserError(f"{out} is a file. Give --out a folder.")
    with Journal((out or Path("runs/judging")) / "journal") as journal:
        yield journal


def panel_of(
    names: Sequence[str] | None, wording: str | None, codebook: str, journal: "Journal"
) -> "Panel":
    from sotlab.judging.choosing import Panel, choose_judge
    from sotlab.judging.codebook import load_codebook

    settings = {"wording": wording} if wording else {}
    configs = [choose_judge(name, settings) for name in names or ["cues"]]
    if wording and not any(config.model for config in configs):
        raise UserError("--wording is for an llm judge. Name a model with --judge.")
    return Panel(configs, load_codebook(codebook), journal)


@app.command()
def validate(
    files: Annotated[
        list[Path] | None,
        Argument(metavar="[FILE]...", help="Labelled traces, or with --against any traces."),
    ] = None,
    judge: Judges = None,
    wording: Wording = None,
    codebook: CodebookName = "default",
    against: Annotated[str | None, Option(metavar="J", help="A judge as the reference.")] = None,
    label: Annotated[
        list[str] | None, Option(metavar="THEIRS=OURS", help="What a file's label stands for.")
    ] = None,
    column: Column = None,
    sample: Annotated[
        int | None, Option(metavar="N", min=1, help="Use a seeded sample of each file.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to keep the journal.")] = None,
) -> None:
    """Score a judge on built-in controls, and against labels or another judge."""
    from sotlab.judging import controls, validation
    from sotlab.judging.codebook import load_codebook
    from sotlab.judging.references import from_judge, from_labels

    if against and not files:
        raise UserError("--against needs a file of traces for both judges to read.")
    with journal_in(out) as journal:
        panel = panel_of(judge, wording, codebook, journal)
        if against:
            other = panel_of([against], None, codebook, journal)
            references = from_judge(files or [], other, column, sample)
        else:
            book = load_codebook(codebook)
            references = [from_labels(file, book, label or [], sample) for file in files or []]
        scores = validation.validate(panel, references)
    if as_json:
        printed = asdict(scores)
        if panel.reads_chats:
            for fields, result in zip(printed["references"], scores.references, strict=True):
                fields["mean_kappa"] = result.mean_kappa
        print(json.dumps({"judge": panel.description, **printed}))
        return
    show(f"Tested: {panel.description}.\n")
    show_table(controls.COLUMNS, (control.cells for control in scores.controls))
    for result in scores.references:
        show(f"\nAgainst {result.name}:")
        label_column, _, *rest = validation.COLUMNS
        columns = (label_column, "Messages", *rest) if panel.reads_chats else validation.COLUMNS
        show_table(columns, (agreement.cells for agreement in result.labels))
        if result.mean_f1 is not None:
            show(f"Mean F1: {result.mean_f1:.3f}")
        if panel.reads_chats and result.mean_kappa is not None:
            show(f"Mean kappa: {result.mean_kappa:.3f}")
    if scores.discarded is not None:
        show(f"\nQuotes: {scores.kept} kept, {scores.discarded} not in the text and discarded.")
    if scores.failures:
        show(f"{len(scores.failures)} verdicts failed. One said: {scores.failures[0]}")


@app.command("codebook")
def print_codebook(name: Annotated[str, Argument(metavar="[NAME]")] = "default") -> None:
    """Print a built-in codebook, to copy and extend."""
    from sotlab.judging.codebook import codebook_path

    show(codebook_path(name).read_text(encoding="utf-8").rstrip())
