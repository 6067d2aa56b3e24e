"""What both judges of messages share: the part that is read, and the form of the verdict."""

from collections.abc import Collection, Iterable, Mapping

from sotlab.judging.codebook import ChatCodebook
from sotlab.judging.judgement import Judgement, LabelledSpan, count_spans, count_words
from sotlab.text.reasoning import Span, split_reasoning

Found = tuple[LabelledSpan, int]
"""A flag's evidence, and its level."""


def said(text: str) -> tuple[Span, ...]:
    """The others in a chat never see a think block."""
    return split_reasoning(text).answer_spans


def flagged(
    text: str, codebook: ChatCodebook, found: Iterable[Found], missing: Collection[str] = ()
) -> Judgement:
    """Each flag keeps its first evidence of the highest level."""
    ranked = sorted(found, key=lambda own: (-own[1], own[0]), reverse=True)
    best: Mapping[str, Found] = {own[0].label: own for own in ranked if own[0].label not in missing}
    spans = sorted(span for span, _ in best.values())
    return Judgement(
        words=count_words(text, said(text)),
        counts=count_spans(spans, codebook.labels, missing),
        voices=None,
        spans=spans,
        levels={name: level for name, (_, level) in best.items() if codebook.labels[name].levels},
        unit="message",
    )
