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
    labels = [
        name for name in judgements[0].counts if all(name in ballot.counts for ballot in judgements)
    ]
    voters = {
        name: sum(ballot.counts[name] is not None for ballot in judgements) for name in labels
    }
    missing = [name for name in labels if 2 * voters[name] <= len(judgements)]
    needed = {name: voters[name] // 2 + 1 for name in labels if name not in missing}
    spans = _flags(judgements, needed) if unit == "message" else _labels(text, judgements, needed)
    voices = [ballot.voices for ballot in judgements if ballot.voices is not None]
    count = median_low(voices) if 2 * len(voices) > len(judgements) else None
    diverse = [ballot.diversity for ballot in judgements if ballot.diversity]
    profiled = [
        ballot.personas for ballot in judgements if ballot.personas and ballot.voices == count
    ]
    return Judgement(
        words=judgements[0].words,
        counts=count_spans(spans, labels, missing),
        voices=count,
        spans=spans,
        personas=min(profiled, key=repr, default=None),
        diversity=_medians(diverse) if 2 * len(diverse) > len(judgements) else None,
        discarded=sum(ballot.discarded or 0 for ballot in judgements),
        failures=sorted(failure for ballot in judgements for failure in ballot.failures),
        levels=_levels(judgements, {span.label: needed[span.label] for span in spans}),
        unit=unit,
    )


def _labels(
    text: str, judgements: Sequence[Judgement], needed: Mapping[str, int]
) -> list[LabelledSpan]:
    """The sentences that enough judges give a label to."""
    places = sentence_units(text)
    votes = Counter(
        mark for ballot in judgements for mark in marked_sentences(places, ballot.spans)
    )
    return sorted(
        LabelledSpan(*places[index], name)
        for (index, name), count in votes.items()
        if name in needed and count >= needed[name]
    )


def _flags(judgements: Sequence[Judgement], needed: Mapping[str, int]) -> list[LabelledSpan]:
    """The flags that enough judges set. They agree even if they quote different parts of a
    message."""
    spans = [span for ballot in judgements for span in ballot.spans]
    by_flag = {name: [span for span in spans if span.label == name] for name in needed}
    return sorted(min(quotes) for name, quotes in by_flag.items() if len(quotes) >= needed[name])


def _levels(judgements: Sequence[Judgement], needed: Mapping[str, int]) -> dict[str, int]:
    """For each flag, the highest level that a majority gives or exceeds."""
    by_flag = {name: sorted(ballot.levels.get(name, 0) for ballot in judgements) for name in needed}
    return {name: level for name, levels in by_flag.items() if (level := levels[-needed[name]])}


def marked_sentences(places: Sequence[Span], spans: Iterable[LabelledSpan]) -> set[tuple[int, str]]:
    """The index of the sentence in which each span starts, with its label."""
    ends = [end for _, end in places]
    indexed = ((bisect_right(ends, span.start), span) for span in spans)
    return {
        (index, span.label)
        for index, span in indexed
        if index < len(places) and places[index][0] < span.end
    }


def _medians(diversities: Sequence[dict[str, float]]) -> dict[str, float]:
    shared = [
        name for name in diversities[0] if all(name in diversity for diversity in diversities)
    ]
    return {name: median(diversity[name] for diversity in diversities) for name in shared}
