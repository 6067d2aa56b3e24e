"""`sotlab judge`: test, train and audit a judge."""

import json
import random
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from sotlab.cli.judge_options import (
    CodebookName,
    Column,
    Judges,
    Wording,
    journal_in,
    panel_of,
)
from sotlab.cli.printing import show, show_table
from sotlab.errors import UserError, suggest

if TYPE_CHECKING:
    from sotlab.judging.validation import Scored

app = Typer(help="Test, train or audit a judge.", no_args_is_help=True, rich_markup_mode=None)

Renames = Annotated[
    list[str] | None,
    Option("--label", metavar="THEIRS=OURS", help="What a file's label stands for."),
]
Sample = Annotated[int | None, Option(metavar="N", min=1, help="Use a seeded sample of each file.")]
_EXAMPLE_CHARS = 100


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
    speakers: Annotated[
        Path | None,
        Option(metavar="FILE", help="Chats with known speakers, to check its personas on."),
    ] = None,
    turns: Annotated[
        int | None, Option(metavar="N", min=1, help="Use the first turns of each chat.")
    ] = None,
    label: Renames = None,
    column: Column = None,
    sample: Sample = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to keep the journal.")] = None,
) -> None:
    """Score a judge on built-in controls, and against labels, known speakers or another judge.

    Precision, recall, F1 and kappa are over sentences or paragraphs, and ICC(3,1) is over counts
    per trace. Intervals resample problems. Traces that a trained judge learned from are left out. A
    labelled file has one of these forms:

    \b
    a row is    with
    a trace     sentences, each with text and label or labels; or nodes
    a trace     text or response, and spans as classify prints them
    a trace     text or response, and counts, which gives only the ICC
    a sentence  text, label or labels, and trace_id or id
    a message   text, speaker and flags, as "human": {"lead": true}

    A row with counts speaks only for the labels listed there, and any other row for every label in
    the file. If one labeller never marks a label that another does, their rows need counts.
    Messages need --codebook roles.

    With --speakers, a row is a message with text, a speaker, agent or author, and a run, chat or
    problem. It may also be a chat, with turns or messages, or with text in which each turn starts
    with "Name:". The names are hidden and the turns joined. A judge passes if Spearman's rho
    between its voices and the speakers is at least 0.5, and it gives more words to the right
    speaker than chance would. Both intervals must be above zero. That takes verdicts on ten chats
    and on nine in ten, and the chats must differ in their number of speakers.
    """
    from sotlab.judging import checking, controls, speaker_check
    from sotlab.judging.codebook import load_codebook
    from sotlab.judging.config import KnownSpeakers
    from sotlab.judging.known_speakers import read_chats
    from sotlab.judging.references import from_files, from_judge
    from sotlab.judging.trained.overlap import without_learned_texts

    if against and not files:
        raise UserError("--against needs a file of traces for both judges to read.")
    if turns and not speakers:
        raise UserError("--turns goes with --speakers FILE.")
    chats = []
    if speakers:
        chats = read_chats(KnownSpeakers(file=speakers, column=column, sample=sample, turns=turns))
    with journal_in(out) as journal:
        panel = panel_of(judge, wording, codebook, journal)
        if chats and panel.reads_chats:
            raise UserError("--speakers checks personas, and a codebook of messages has none.")
        if chats and any(config.model and not config.personas for config in panel.configs):
            raise UserError("--speakers checks personas, and the judge has `personas: false`.")
        if against:
            other = panel_of([against], None, codebook, journal)
            references = from_judge(files or [], other, column, sample)
        else:
            references = from_files(files or [], load_codebook(codebook), label or [], sample)
        references = [without_learned_texts(panel, reference) for reference in references]
        scores = checking.validate(panel, references)
        check = checking.check_speakers(panel, chats) if chats else None
    if as_json:
        printed = asdict(scores)
        if check:
            printed["speakers"] = asdict(check) | {"passed": not check.fault}
        if panel.reads_chats:
            for fields, result in zip(printed["references"], scores.references, strict=True):
                fields["mean_kappa"] = result.mean_kappa
        print(json.dumps({"judge": panel.description, **printed}))
        return
    show(f"Tested: {panel.description}.\n")
    show_table(controls.COLUMNS, (control.cells for control in scores.controls))
    for result in scores.references:
        _show_scores(result, panel.reads_chats)
    if check:
        show(f"\nOn the chats of {speakers}, with their speakers hidden:")
        show_table(speaker_check.COLUMNS, check.rows)
        show(check.verdict)
    if scores.discarded is not None and any(config.mode == "quotes" for config in panel.configs):
        show(f"\nQuotes: {scores.kept} kept, {scores.discarded} not in the text and discarded.")
    if scores.failures:
        show(f"{len(scores.failures)} verdicts failed. One said: {scores.failures[0]}")


@app.command()
def train(
    files: Annotated[
        list[Path],
        Argument(metavar="FILE...", help="Labelled traces, or a folder from classify --out."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the judge.")],
    label: Renames = None,
    codebook: CodebookName = "default",
    sample: Sample = None,
) -> None:
    """Distil a judge's or a person's labels into a fast local judge.

    The files are those that validate reads. A label must be marked in at least five problems, and
    one that was not learnt gets a null count. The scores are from five-fold cross-validation over
    problems, and the saved judge is then fitted to all of them. Each label's threshold is the one
    with the best F1, which marks rare labels somewhat too often. judge.json in the folder says what
    it was trained on and how it scored.
    """
    from sotlab.judging.codebook import ChatCodebook, load_codebook
    from sotlab.judging.references import from_files
    from sotlab.judging.trained import training
    from sotlab.runs.outputs import Output

    Output(out).check()
    if isinstance(book := load_codebook(codebook), ChatCodebook):
        raise UserError("A trained judge labels sentences, and this codebook is of messages.")
    judge = training.train(from_files(files, book, label or [], sample), book)
    judge.save(out)
    for source in judge.card.sources:
        by = f", labelled by {', '.join(source.labellers)}" if source.labellers else ""
        show(f"Trained on {source.file}: {source.traces:,} traces{by}.")
    show(f"Each of {judge.card.problems:,} problems was held out once, in {training.FOLDS} folds.")
    _show_scores(judge.card.held_out, of_messages=False)
    show(f"\nUse it with --judge {out}")


@app.command("sample")
def draw_sample(
    source: Annotated[
        Path, Argument(metavar="RUN_OR_FILE", help="A run to audit, or any file of traces.")
    ],
    out: Annotated[
        Path, Option(metavar="FILE", help="A page for a person (.html), or rows (.jsonl).")
    ],
    traces: Annotated[int, Option(metavar="N", min=1, help="How many to draw.")] = 100,
    label: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A label for the page. By default, all but Bales's roles."),
    ] = None,
    codebook: Annotated[
        str | None, Option(metavar="C", help="By default, the run's own or `default`.")
    ] = None,
    column: Column = None,
) -> None:
    """Draw a random sample of traces to be labelled, blind to arm and model."""
    from sotlab.judging.codebook import ChatCodebook, load_codebook
    from sotlab.report.marking import marking_page
    from sotlab.runs.outputs import Output

    if out.suffix not in (".html", ".jsonl"):
        raise UserError("--out must end in .html, for a person, or in .jsonl, for a judge.")
    output = Output(out)
    output.check()
    is_run = (source / "manifest.json").is_file()
    drawn, of_run = (
        _from_run(source, traces) if is_run else (_from_file(source, traces, column), None)
    )
    questions = [row.pop("question") for row in drawn]
    rows = [{"id": f"trace-{number}", **row} for number, row in enumerate(drawn, 1)]
    if out.suffix == ".jsonl":
        output.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        book = load_codebook(codebook or of_run or "default")
        if isinstance(book, ChatCodebook):
            raise UserError("The page marks sentences, and this codebook is of messages.")
        for name in label or ():
            if name not in book.labels:
                raise UserError(f"--label {name}: no such label. {suggest(name, book.labels)}")
        usual = [name for name, entry in book.labels.items() if entry.instrument != "bales"]
        labels = list(dict.fromkeys(label or usual or book.labels))
        output.write_text(marking_page(out.stem, rows, questions, book, labels))
    show(f"{len(rows):,} traces are in {out}.")


@app.command("codebook")
def print_codebook(name: Annotated[str, Argument(metavar="[NAME]")] = "default") -> None:
    """Print a built-in codebook, to copy and extend."""
    from sotlab.judging.codebook import codebook_path

    show(codebook_path(name).read_text(encoding="utf-8").rstrip())


def _from_run(folder: Path, count: int) -> tuple[list[dict[str, str]], str | None]:
    """The head of each judged table's audit order, and the run's codebook."""
    from sotlab.plan.auditing import audit_order
    from sotlab.plan.experiment import Experiment
    from sotlab.runs.config import read_config
    from sotlab.runs.hashing import digest

    config = folder / "config.yaml"
    experiment = Experiment(read_config(config), str(config), ["audit=null"], folder)
    rows = [
        {
            "problem_id": digest(str(trace.problem))[:12],
            "text": trace.text,
            "question": getattr(trace, "question", ""),
        }
        for plan in experiment.plans
        for table, _ in plan.audits.values()
        for trace in audit_order(table, plan.seed)[:count].itertuples()
    ]
    if not rows:
        raise UserError(f"{folder} has no traces with labels on their sentences, to audit.")
    return rows, getattr(experiment.config, "codebook", None)


def _from_file(path: Path, count: int, column: str | None) -> list[dict[str, str]]:
    """A seeded sample of a file's traces, which holds only `count` of them in memory."""
    from heapq import nsmallest

    from sotlab.judging.labelled import problem_of
    from sotlab.text.traces import Columns, read_traces

    rng = random.Random(0)
    answered = (trace for trace in read_traces(path, Columns(column)) if trace.text.strip())
    return [
        {
            "problem_id": problem_of(trace.row) or "",
            "text": trace.text,
            "question": trace.question or "",
        }
        for trace in nsmallest(count, answered, key=lambda _: rng.random())
    ]


def _show_scores(result: "Scored", of_messages: bool) -> None:
    from sotlab.judging.validation import COLUMNS, ends_text

    show(f"\nAgainst {result.name}:")
    columns = (COLUMNS[0], "Messages", *COLUMNS[2:]) if of_messages else COLUMNS
    show_table(columns, (agreement.cells for agreement in result.labels))
    if result.mean_f1 is not None:
        show(f"Mean F1: {result.mean_f1:.3f} {ends_text(result.mean_f1_interval)}".rstrip())
    if of_messages and result.mean_kappa is not None:
        show(f"Mean kappa: {result.mean_kappa:.3f}")
    if result.worst:
        show("\nThe worst disagreements:")
    for difference in result.worst:
        counts = f"{difference.missed} missed, {difference.extra} extra"
        show(f"{difference.trace!r:.60}, {difference.label}: {counts}")
        for kind, example in (
            ("missed", difference.first_missed),
            ("extra", difference.first_extra),
        ):
            if example:
                show(f"  {kind}: {example[:_EXAMPLE_CHARS]!r}")
