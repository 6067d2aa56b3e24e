"""Doubt: "wait" and other surprise markers, counted by rule and with no judge."""

from sotlab.judging.judgement import judged_parts
from sotlab.text.markers import marker_spans
from sotlab.text.reasoning import Span

DOUBT = "doubt"
DOUBT_MEANS = "“Wait” or another surprise marker, in the reasoning."


def doubts_in(text: str, anywhere: bool) -> list[Span]:
    """Surprise markers in the part that a judge reads, so that they share its count of words."""
    parts, markers = judged_parts(text), marker_spans(text, anywhere=anywhere)
    return [span for span in markers if any(start <= span[0] < end for start, end in parts)]
