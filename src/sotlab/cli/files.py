"""classify and grade: the lab's judges and graders on a user's own files."""

import json
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sotlab.cli.printing import show, show_table
from sotlab.errors import UserError, suggest


def classify(
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="JSONL, JSON, CSV, Parquet or plain text.")
    ],
    judge: Annotated[str, Option(metavar="J", help="cues: rules, a lexical proxy.")] = "cues",
    codebook: Annotated[str, Option(metavar="C", help="A built-in name, or a file.")] = "default",
    column: Annotated[str | None, Option(metavar="NAME", help="The field with the text.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print a line for each row.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write DIR/labels.jsonl.")] = None,
) -> None:
    """Label the behaviours in your own traces."""
    from sotlab.judging.codebook import load_codebook
    from sotlab.judging.cues import DESCRIPTION, CuesJudge
    from sotlab.runs.atomic import replacing
    from sotlab.text.traces import read_traces

    if judge != "cues":
        raise UserError(f"Unknown judge {judge!r}. {suggest(judge, ['cues'])}")
    book = load_codebook(codebook)
    label = CuesJudge(book)
    totals: dict[str, _Totals] = defaultdict(_Totals)
    with ExitStack() as stack:
        saved = None
        if out:
            if out.is_file():
                raise UserError(f"{out} is a file. Give --out a folder.")
            scratch = stack.enter_context(replacing(out / "labels.jsonl"))
            saved = stack.enter_context(scratch.open("w"))
        for trace in (trace for file in files for trace in read_traces(file, column)):
            judgement = label(trace.text)
            totals[trace.model].add(judgement.words, judgement.counts)
            line = json.dumps({"id": trace.id, "model": trace.model, **asdict(judgement)})
            if as_json:
                print(line)
            if saved:
                print(line, file=saved)
    if not as_json:
        show(f"Labelled by {DESCRIPTION}.")
        show("Each cell: the share of traces with the label, and sentences per 1,000 words.\n")
        rows = [[name, *(total.cell(name) for total in totals.values())] for name in book.labels]
        sizes = [f"{total.traces:,} ({total.words:,})" for total in totals.values()]
        show_table(["", *totals], [["traces (words)", *sizes], *rows])


class _Totals:
    def __init__(self) -> None:
        self.traces = self.words = 0
        self._sentences: Counter[str] = Counter()
        self._traces_with: Counter[str] = Counter()

    def add(self, words: int, counts: dict[str, int]) -> None:
        self.traces += 1
        self.words += words
        self._sentences.update(counts)
        self._traces_with.update(name for name, count in counts.items() if count)

    def cell(self, label: str) -> str:
        rate = 1000 * self._sentences[label] / max(self.words, 1)
        return f"{self._traces_with[label] / self.traces:4.0%} {rate:6.2f}"


def grade(
    task: Annotated[str, Argument(metavar="TASK", help="countdown, math, choice, exact or rule.")],
    file: Annotated[Path, Argument(metavar="FILE", help="Rows with a response and its instance.")],
) -> None:
    """Score your own model outputs with an exact grader."""
    from sotlab.tasks.graders import grade_file

    for verdict in grade_file(task, file):
        print(json.dumps(asdict(verdict)))
