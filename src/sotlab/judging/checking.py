"""A whole test of a judge: the controls, and then each reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from sotlab.judging.choosing import Panel
from sotlab.judging.controls import Control, check_controls, control_texts
from sotlab.judging.known_speakers import Chat
from sotlab.judging.references import Reference
from sotlab.judging.speaker_check import SpeakerCheck, hear, score_speakers
from sotlab.judging.validation import Scored, score


@dataclass(frozen=True)
class Validation:
    """A judge's results on the controls and on each reference, with the fate of its quotes."""

    controls: list[Control]
    references: list[Scored]
    kept: int
    discarded: int | None
    failures: list[str]


def check_speakers(panel: Panel, chats: Sequence[Chat]) -> SpeakerCheck:
    """Have the panel find the voices in each chat, and score them against its speakers."""
    judged = panel.judge(((chat, chat.text) for chat in chats), only_voices=True)
    return score_speakers([hear(chat, judgement) for chat, judgement in judged])


def validate(panel: Panel, references: Sequence[Reference]) -> Validation:
    """Judge the control texts and every reference's traces in one pass, and score the verdicts."""
    tests = [] if panel.reads_chats else [(None, text) for text in control_texts()]
    texts = [
        *tests,
        *((trace.scene, trace.text) for reference in references for trace in reference.traces),
    ]
    judgements = [judgement for _, judgement in panel.judge(texts, lambda scene: scene)]
    waiting = iter(judgements)
    controls = check_controls(list(islice(waiting, len(tests))), panel.finds_personas)
    scored = []
    for reference in references:
        labels = [label for label in reference.labels if label in panel.labels]
        verdicts = islice(waiting, len(reference.traces))
        scored.append(score(reference.name, reference.traces, verdicts, labels))
    discarded = [judgement.discarded for judgement in judgements if judgement.discarded is not None]
    return Validation(
        controls,
        scored,
        kept=sum(len(judgement.spans) for judgement in judgements),
        discarded=sum(discarded) if discarded else None,
        failures=[failure for judgement in judgements for failure in judgement.failures],
    )
