"""The traces that do not fit in a page, as compressed files beside it."""

import base64
import gzip
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pydantic import TypeAdapter

from sotlab.report.views import BrowsedProblem, Shelf, ShelvedProblem, ShelvedTrace
from sotlab.runs.atomic import write_text

FOLDER = "report-traces"
_CHARACTERS_PER_SHELF = 3_000_000
_PROBLEMS = TypeAdapter(list[BrowsedProblem])


def shelve(problems: Iterable[BrowsedProblem], labels: Sequence[str], run: Path) -> list[Shelf]:
    """Write the problems into the run's folder, in place of any that were there."""
    shelves = [
        Shelf(name=_store(batch, run / FOLDER), problems=[_card(own, labels) for own in batch])
        for batch in _batches(problems)
    ]
    wanted = {shelf.name for shelf in shelves}
    for path in (run / FOLDER).glob(f"{'[0-9a-f]' * 32}.js"):
        if path.stem not in wanted:
            path.unlink()
    return shelves


def _batches(problems: Iterable[BrowsedProblem]) -> Iterator[list[BrowsedProblem]]:
    batch, size = [], 0
    for problem in problems:
        batch.append(problem)
        size += len(problem.question) + sum(len(trace.text) for trace in problem.traces)
        if size >= _CHARACTERS_PER_SHELF:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _store(problems: list[BrowsedProblem], folder: Path) -> str:
    """Named by its contents, so a page can never be shown another run's text."""
    contents = _PROBLEMS.dump_json(problems)
    name = hashlib.sha256(contents).hexdigest()[:32]
    packed = base64.b64encode(gzip.compress(contents, compresslevel=3, mtime=0)).decode()
    # A page opened from disk may load a script, and may not fetch a file.
    write_text(folder / f"{name}.js", f'document.currentScript.packed = "{packed}";\n')
    return name


def _card(problem: BrowsedProblem, labels: Sequence[str]) -> ShelvedProblem:
    traces = [
        ShelvedTrace(
            model=trace.model,
            correct=trace.correct,
            labels={
                judge: sorted(map(labels.index, {label for _, _, label in spans or ()}))
                for judge, spans in trace.highlights.items()
            },
        )
        for trace in problem.traces
    ]
    return ShelvedProblem(id=problem.id, group=problem.group, traces=traces)
