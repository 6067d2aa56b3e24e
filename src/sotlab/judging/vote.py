"""Several judges as one. The result does not depend on their order."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import median, median_low

from sotlab.judging.judgement import Judgement, LabelledSpan, count_spans, sentence_units
from sotlab.text.reasoning import Span


def vote(text: str, judgements: Sequence[Judgement]) -> Judgement:
    """A sentence or message gets a label from over half of the judges with a verdict on it.

    A judge that failed does not vote against. If half of them failed, the label is missing.
    """
    unit = judgements[0].unit
    labels = [name for name in judgements[0].counts if all(name in j.counts for j in judgements)]
    voters = {name: sum(j.counts[name] is not None for j in judgements) for name in labels}
    missing = [name for name in labels if 2 * voters[name] <= len(judgements)]
    needed = {name: voters[name] // 2 + 1 for name in labels if name not in missing}
    spans = _flags(judgements, needed) if unit == "message" else _labels(text, judgements, needed)
    voices = [j.voices for j in judgements if j.voices is not None]
    count = median_low(voices) if 2 * len(voices) > len(judgements) else None
    diverse = [j.diversity for j in judgements if j.diversity]
    profiled = [j.personas for j in judgements if j.personas and j.voices == count]
    return Judgement(
        words=judgements[0].words,
        counts=count_spans(spans, labels, missing),
        voices=count,
        spans=spans,
        personas=min(profiled, key=repr, default=None),
        diversity=_medians(diverse) if 2 * len(diverse) > len(judgements) else None,
        discarded=sum(j.discarded or 0 for j in judgements),
        failures=sorted(failure for j in judgements for failure in j.failures),
        levels=_levels(judgements, {span.label: needed[span.label] for span in spans}),
        unit=unit,
    )


def _labels(
    text: str, judgements: Sequence[Judgement], needed: Mapping[str, int]
) -> list[LabelledSpan]:
    places = sentence_units(text)
    votes = Counter(mark for j in judgements for mark in marked_sentences(places, j.spans))
    return sorted(
        LabelledSpan(*places[index], name)
        for (index, name), count in votes.items()
        if name in needed and count >= needed[name]
    )


def _flags(judgements: Sequence[Judgement], needed: Mapping[str, int]) -> list[LabelledSpan]:
    """Judges agree on a message even if they quote different parts of it."""
    found = {n: [s for j in judgements for s in j.spans if s.label == n] for n in needed}
    return sorted(min(own) for name, own in found.items() if len(own) >= needed[name])


def _levels(judgements: Sequence[Judgement], needed: Mapping[str, int]) -> dict[str, int]:
    """The highest that a majority gives or exceeds."""
    given = {name: sorted(j.levels.get(name, 0) for j in judgements) for name in needed}
    return {name: level for name, own in given.items() if (level := own[-needed[name]])}


def marked_sentences(places: Sequence[Span], spans: Iterable[LabelledSpan]) -> set[tuple[int, str]]:
    """The index of the sentence in which each span starts, with its label."""
    ends = [end for _, end in places]
    found = ((bisect_right(ends, span.start), span) for span in spans)
    return {(i, span.label) for i, span in found if i < len(places) and places[i][0] < span.end}


def _medians(diversities: Sequence[dict[str, float]]) -> dict[str, float]:
    shared = [name for name in diversities[0] if all(name in own for own in diversities)]
    return {name: median(own[name] for own in diversities) for name in shared}
