"""Counting a behaviour in rollouts, for RL's penalty on it. The trainer loads this by name."""

from pathlib import Path
from typing import Any

from sotlab.judging.codebook import load_codebook
from sotlab.judging.config import JudgeConfig
from sotlab.judging.panel import seat
from sotlab.runs.concurrency import on_lasting_loop, together
from sotlab.runs.journal import Journal
from sotlab.text.markers import marker_spans
from sotlab.training.forms import for_judges


def count_doubts(texts: list[str], anywhere: bool) -> list[int]:
    """The number of surprise markers in each text."""
    return [len(marker_spans(text, anywhere=anywhere)) for text in texts]


def count_label(
    texts: list[str], label: str, judge: dict[str, Any], codebook: str, journal: str
) -> list[int | None]:
    """How often the judge gives the label in each text. None where it gave no verdict."""
    book = load_codebook(codebook)
    instrument = book.labels[label].instrument or book.labels[label].group
    # Only the instrument that gives this label is run, since this is called at every step.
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
