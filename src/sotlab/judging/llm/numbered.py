"""Behaviours in one window, as a label for each numbered sentence. Small models can do this."""

from collections.abc import Mapping

from sotlab.engines.speaker import Speaker
from sotlab.engines.structured import object_of
from sotlab.judging.codebook import Label
from sotlab.judging.config import Wording
from sotlab.judging.judgement import LabelledSpan, sentence_units
from sotlab.judging.llm.asking import ask
from sotlab.judging.llm.behaviours import Evidence
from sotlab.judging.llm.windows import Window
from sotlab.runs.concurrency import together
from sotlab.text.reasoning import Span

NO_LABEL = "none"
MOST_SENTENCES = 50
"""The sentences in one call. OpenAI allows a schema 1,000 enum values in all."""


async def label_sentences(
    speaker: Speaker, labels: Mapping[str, Label], wording: Wording, text: str, window: Window
) -> Evidence:
    """Ask for at most one of `labels` for each sentence that starts in the window."""
    places = [place for place in sentence_units(text) if window.start <= place[0] < window.end]
    choice = {"type": "string", "enum": [NO_LABEL, *labels]}

    async def label(group: list[Span]) -> list[LabelledSpan]:
        first = group[0][0]
        verdict = await ask(
            speaker,
            "numbered",
            object_of({str(number): choice for number in range(1, len(group) + 1)}),
            definitions={name: label.worded(wording) for name, label in labels.items()},
            strict=wording == "strict",
            before=text[first - (window.start - window.lead) : first].strip(),
            sentences=[text[start : min(end, window.end)] for start, end in group],
        )
        labelled = ((place, verdict[str(number)]) for number, place in enumerate(group, 1))
        return [LabelledSpan(*place, name) for place, name in labelled if name != NO_LABEL]

    groups = [
        places[offset : offset + MOST_SENTENCES] for offset in range(0, len(places), MOST_SENTENCES)
    ]
    return Evidence([span for spans in await together(map(label, groups)) for span in spans], 0)
