"""Counting a behaviour in rollouts, for RL's penalty on it. The trainer loads this by name."""

from pathlib import Path
from typing import Any

from sotlab.judging.codebook import load_codebook
from sotlab.judging.config import JudgeConfig
from sotlab.judging.judgement import judged_parts
from sotlab.judging.panel import seat
from sotlab.runs.concurrency import on_lasting_loop, together
from sotlab.runs.journal import Journal
from sotlab.text.markers import marker_spans
from sotlab.text.reasoning import Span
from sotlab.training.forms import for_judges

DOUBT = "doubt"


def doubts_in(text: str, anywhere: bool) -> list[Span]:
    """Surprise markers in the part that a judge reads, so that they share its count of words."""
    parts, found = judged_parts(text), marker_spans(text, anywhere=anywhere)
    return [span for span in found if any(start <= span[0] < end for start, end in parts)]


def count_doubts(texts: list[str], anywhere: bool) -> list[int]:
    return [len(marker_spans(text, anywhere=anywhere)) for text in texts]


def count_label(
    texts: list[str], label: str, judge: dict[str, Any], codebook: str, journal: str
) -> list[int | None]:
    """None where the judge gave no verdict."""
    book = load_codebook(codebook)
    instrument = book.labels[label].instrument or book.labels[label].group
    config = JudgeConfig.model_validate(judge | {"instruments": [instrument], "personas": False})

    async def count(calls: Journal) -> list[int | None]:
        seated = seat(config, book, calls)
        try:
            verdicts = await together(seated.judge(for_judges(text)) for text in texts)
        finally:
            for model in seated.models:
                await model.close()
        return [verdict.counts[label] for verdict in verdicts]

    with Journal(Path(journal)) as calls:
        return on_lasting_loop(count(calls))
