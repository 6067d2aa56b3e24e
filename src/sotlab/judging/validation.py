"""A judge's labels held against a reference."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from sotlab.judging.judgement import Judgement
from sotlab.judging.labelled import Labelled
from sotlab.judging.vote import marked_sentences
from sotlab.stats.agreement import Ends, f1, icc_3_1, kappa, score_intervals

COLUMNS = (
    *("Label", "Traces", "Failed", "Reference", "Judge"),
    *("F1", "Kappa", "ICC(3,1)", "F1, 95%", "Precision", "Recall"),
)
_WORST = 5


@dataclass(frozen=True)
class Agreement:
    """How well a judge and a reference agree on one label."""

    label: str
    traces: int
    failed: int
    """Traces where it was looked for, and either side has no verdict. No other figure has them."""
    in_reference: int
    by_judge: int
    f1: float | None
    kappa: float | None
    """F1 and kappa are over sentences, or over messages for a codebook of those."""
    icc: float | None
    """The intraclass correlation of the counts per trace."""
    precision: float | None
    recall: float | None
    intervals: dict[str, Ends]
    """The 95% intervals of `f1`, `precision` and `recall`, by resampling problems."""

    @property
    def cells(self) -> list[str]:
        sizes = (self.traces, self.failed, self.in_reference, self.by_judge)
        shares = {"precision": self.precision, "recall": self.recall}
        return [
            self.label,
            *map(str, sizes),
            *map(_score_text, (self.f1, self.kappa, self.icc)),
            ends_text(self.intervals["f1"]),
            *(
                f"{_score_text(share)} {ends_text(self.intervals[name])}"
                for name, share in shares.items()
            ),
        ]


@dataclass(frozen=True)
class Disagreement:
    """One label in one trace, with the first sentence that each side alone gave it to."""

    trace: str
    label: str
    missed: int
    extra: int
    first_missed: str | None
    first_extra: str | None


@dataclass(frozen=True)
class Scored:
    """A judge's agreement with one reference, and the traces on which they differ most."""

    name: str
    labels: list[Agreement]
    mean_f1: float | None
    mean_f1_interval: Ends
    worst: list[Disagreement]

    @property
    def mean_kappa(self) -> float | None:
        scores = [agreement.kappa for agreement in self.labels if agreement.kappa is not None]
        return fmean(scores) if scores else None


def score(
    name: str,
    references: Iterable[Labelled],
    judgements: Iterable[Judgement],
    labels: Sequence[str],
) -> Scored:
    """The agreement between labelled traces and the judgements of the same traces."""
    by_problem: dict[Any, Any] = {}  # Each [labels, (both, missed, extra, neither)].
    counts: dict[str, list[tuple[int, int]]] = {label: [] for label in labels}
    disagreements: list[Disagreement] = []
    looked_for: Counter[str] = Counter()
    for number, (reference, judgement) in enumerate(zip(references, judgements, strict=True)):
        looked_for.update(reference.counts.keys())
        # Several labellers' rows on one trace are not independent.
        cluster = reference.problem or (number if reference.scene else reference.text)
        table = by_problem.setdefault(cluster, np.zeros((len(labels), 4), int))
        for label, theirs, ours in _verdicts(reference, judgement, labels):
            # Bare counts say nothing of sentences, so they serve only the ICC.
            if reference.marks is None and not reference.scene:
                counts[label].append((reference.count(label) or 0, judgement.counts[label] or 0))
                continue
            counts[label].append((len(theirs), len(ours)))
            neither = (1 if reference.scene else len(reference.units)) - len(theirs | ours)
            cells = (len(theirs & ours), len(theirs - ours), len(ours - theirs), neither)
            table[labels.index(label)] += cells
            if theirs != ours:
                disagreements.append(_disagreement(reference, label, theirs - ours, ours - theirs))
    tables = np.array(list(by_problem.values())).reshape(len(by_problem), len(labels), 4)
    intervals, of_mean = score_intervals(tables[..., :3])
    agreements = [
        _agreement(label, counts[label], looked_for[label], table, ends)
        for label, table, ends in zip(labels, tables.sum(0).tolist(), intervals, strict=True)
    ]
    scores = [agreement.f1 for agreement in agreements if agreement.f1 is not None]
    worst = sorted(disagreements, key=lambda difference: -difference.missed - difference.extra)[
        :_WORST
    ]
    return Scored(name, agreements, fmean(scores) if scores else None, of_mean, worst)


def ends_text(ends: Ends) -> str:
    return f"[{ends[0]:.2f}, {ends[1]:.2f}]" if ends else ""


def _score_text(value: float | None) -> str:
    return "n/a" if value is None else f"{value:z.2f}"


def _verdicts(
    reference: Labelled, judgement: Judgement, labels: Sequence[str]
) -> Iterator[tuple[str, set[int], set[int]]]:
    """Each label that both sides have a verdict on, with the units that each gave it to."""
    marks = marked_sentences(reference.units, judgement.spans)
    for label in labels:
        expected, judged = reference.count(label), judgement.counts[label]
        if expected is None or judged is None:
            continue
        # A message is one unit, so a flag that is set marks unit 0.
        if reference.scene:
            yield label, set(range(expected)), set(range(judged))
        else:
            yield label, reference.marked(label), {index for index, name in marks if name == label}


def _disagreement(trace: Labelled, label: str, missed: set[int], extra: set[int]) -> Disagreement:
    def first(units: set[int]) -> str | None:
        if not units:
            return None
        return trace.text if trace.scene else trace.text[slice(*trace.units[min(units)])]

    name = trace.name or trace.place
    return Disagreement(name, label, len(missed), len(extra), first(missed), first(extra))


def _agreement(
    label: str,
    counts: list[tuple[int, int]],
    traces: int,
    table: list[int],
    intervals: dict[str, Ends],
) -> Agreement:
    both, missed, extra, _ = table
    return Agreement(
        label=label,
        traces=len(counts),
        failed=traces - len(counts),
        in_reference=sum(expected for expected, _ in counts),
        by_judge=sum(judged for _, judged in counts),
        f1=f1(both, missed, extra),
        kappa=kappa(*table),
        icc=icc_3_1(counts),
        precision=both / (both + extra) if both + extra else None,
        recall=both / (both + missed) if both + missed else None,
        intervals=intervals,
    )
