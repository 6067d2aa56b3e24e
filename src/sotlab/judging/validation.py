"""A judge's labels held against a reference."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean

from sotlab.judging.choosing import Panel
from sotlab.judging.controls import Control, check_controls, control_texts
from sotlab.judging.judgement import Judgement
from sotlab.judging.labelled import Labelled
from sotlab.judging.references import Reference
from sotlab.judging.vote import marked_sentences
from sotlab.stats.agreement import f1, icc_3_1, kappa

COLUMNS = ("Label", "Traces", "Failed", "Reference", "Judge", "F1", "Kappa", "ICC(3,1)")


@dataclass(frozen=True)
class Agreement:
    label: str
    traces: int
    failed: int
    """Traces on which either side has no verdict. They are in none of the other figures."""
    in_reference: int
    by_judge: int
    f1: float | None
    kappa: float | None
    """Both over sentences, or over messages for a codebook of those."""
    icc: float | None
    """Over the counts per trace."""

    @property
    def cells(self) -> list[str]:
        sizes = (self.traces, self.failed, self.in_reference, self.by_judge)
        scores = ("n/a" if s is None else f"{s:z.2f}" for s in (self.f1, self.kappa, self.icc))
        return [self.label, *map(str, sizes), *scores]


@dataclass(frozen=True)
class Scored:
    name: str
    labels: list[Agreement]
    mean_f1: float | None

    @property
    def mean_kappa(self) -> float | None:
        scores = [agreement.kappa for agreement in self.labels if agreement.kappa is not None]
        return fmean(scores) if scores else None


@dataclass(frozen=True)
class Validation:
    controls: list[Control]
    references: list[Scored]
    kept: int
    discarded: int | None
    failures: list[str]


def validate(panel: Panel, references: Sequence[Reference]) -> Validation:
    tests = [] if panel.reads_chats else [(None, text) for text in control_texts()]
    texts = [*tests, *((trace.scene, trace.text) for own in references for trace in own.traces)]
    judgements = [judgement for _, judgement in panel.judge(texts, lambda scene: scene)]
    waiting = iter(judgements)
    controls = check_controls(list(islice(waiting, len(tests))), panel.finds_personas)
    scored = []
    for reference in references:
        labels = [label for label in reference.labels if label in panel.labels]
        found = compare(reference.traces, islice(waiting, len(reference.traces)), labels)
        scores = [agreement.f1 for agreement in found if agreement.f1 is not None]
        scored.append(Scored(reference.name, found, fmean(scores) if scores else None))
    discarded = [j.discarded for j in judgements if j.discarded is not None]
    return Validation(
        controls,
        scored,
        kept=sum(len(judgement.spans) for judgement in judgements),
        discarded=sum(discarded) if discarded else None,
        failures=[failure for judgement in judgements for failure in judgement.failures],
    )


@dataclass
class _Tally:
    counts: list[tuple[int, int]] = field(default_factory=list)
    sentences: Counter[str] = field(default_factory=Counter)
    failed: int = 0

    def agreement(self, label: str) -> Agreement:
        both, missed, extra, units = (self.sentences[k] for k in ("both", "missed", "extra", "all"))
        return Agreement(
            label=label,
            traces=len(self.counts),
            failed=self.failed,
            in_reference=sum(expected for expected, _ in self.counts),
            by_judge=sum(given for _, given in self.counts),
            f1=f1(both, missed, extra),
            kappa=kappa(both, missed, extra, units - both - missed - extra),
            icc=icc_3_1(self.counts),
        )


def compare(
    references: Iterable[Labelled], judgements: Iterable[Judgement], labels: Iterable[str]
) -> list[Agreement]:
    tallies = {label: _Tally() for label in labels}
    for reference, judgement in zip(references, judgements, strict=True):
        marks = marked_sentences(reference.units, judgement.spans)
        for label, tally in tallies.items():
            # Marks cover every label, but a count that is not given is unknown.
            expected = reference.counts.get(label, None if reference.marks is None else 0)
            if expected is None or (given := judgement.counts[label]) is None:
                tally.failed += 1
                continue
            if reference.scene:
                both = expected * given
                tally.sentences.update(both=both, missed=expected - both, extra=given - both, all=1)
            elif reference.marks is not None:
                theirs, ours = ({i for i, n in m if n == label} for m in (reference.marks, marks))
                tally.sentences.update(
                    both=len(theirs & ours),
                    missed=len(theirs - ours),
                    extra=len(ours - theirs),
                    all=len(reference.units),
                )
                given = len(ours)
            tally.counts.append((expected, given))
    return [tally.agreement(label) for label, tally in tallies.items()]
