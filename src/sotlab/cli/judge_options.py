"""The options with which any command names its judge."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sotlab.errors import UserError

if TYPE_CHECKING:
    from sotlab.judging.choosing import Panel
    from sotlab.runs.journal import Journal

Judges = Annotated[
    list[str] | None,
    Option(
        "--judge",
        metavar="J",
        help="cues (the default: rules, a lexical proxy), a model, a judge's YAML file, or a "
        "trained judge's folder. Several vote.",
    ),
]
Wording = Annotated[str | None, Option(metavar="W", help="For an llm judge: strict or paper.")]
CodebookName = Annotated[str, Option(metavar="C", help="A built-in name, or a file.")]
Column = Annotated[str | None, Option(metavar="NAME", help="The field with the text.")]


@contextmanager
def journal_in(out: Path | None) -> Iterator["Journal"]:
    """The journal of a judge's calls, by which the same command resumes. `cues` makes no calls."""
    from sotlab.runs.journal import Journal

    if out and out.is_file():
        raise UserError(f"{out} is a file. Give --out a folder.")
    with Journal((out or Path("runs/judging")) / "journal") as journal:
        yield journal


def panel_of(
    names: Sequence[str] | None, wording: str | None, codebook: str, journal: "Journal"
) -> "Panel":
    """The judges that the options name, which vote if there are several."""
    from sotlab.judging.choosing import Panel, choose_judge
    from sotlab.judging.codebook import load_codebook

    settings = {"wording": wording} if wording else {}
    configs = [choose_judge(name, settings) for name in names or ["cues"]]
    if wording and not any(config.model for config in configs):
        raise UserError("--wording is for an llm judge. Name a model with --judge.")
    return Panel(configs, load_codebook(codebook), journal)
