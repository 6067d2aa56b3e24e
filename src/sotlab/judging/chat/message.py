"""What both judges of messages share: the part that is read, and the form of the verdict."""

from collections.abc import Collection, Iterable, Mapping

from sotlab.judging.codebook import ChatCodebook
from sotlab.judging.judgement import Judgement, LabelledSpan, count_spans, count_words
from sotlab.text.reasoning import Span, split_reasoning

Found = tuple[LabelledSpan, int]
"""A flag's evidence, and its level."""


def said(text: str) -> tuple[Span, ...]:
    """The parts of a message that the others in a chat see, which leaves out any think block."""
    return split_reasoning(text).answer_spans


def flagged(
    text: str, codebook: ChatCodebook, evidence: Iterable[Found], missing: Collection[str] = ()
) -> Judgement:
    """A message's judgement, in which each flag keeps its first evidence of the highest level."""
    # The best comes last, and so overwrites the others.
    ranked = sorted(evidence, key=lambda entry: (-entry[1], entry[0]), reverse=True)
    best: Mapping[str, Found] = {
        span.label: (span, level) for span, level in ranked if span.label not in missing
    }
    spans = sorted(span for span, _ in best.values())
    return Judgement(
        words=count_words(text, said(text)),
        counts=count_spans(spans, codebook.labels, missing),
        voices=None,
        spans=spans,
        levels={name: level for name, (_, level) in best.items() if codebook.labels[name].levels},
        unit="message",
    )
