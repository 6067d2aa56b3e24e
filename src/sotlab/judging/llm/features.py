"""A model's reading of SAE features, from the passages in which they fire."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from sotlab.engines.speaker import Speaker
from sotlab.engines.structured import object_of
from sotlab.judging.llm.asking import ask

_SCORE = {"type": "integer", "minimum": 0, "maximum": 100}
_EXPLANATION = object_of(
    {
        "explanation": {"type": "string", "minLength": 1, "maxLength": 120},
        "personality": _SCORE,
        "expertise": _SCORE,
    }
)


@dataclass(frozen=True)
class Explanation:
    """A judge's account of what a feature responds to."""

    explanation: str
    personality: int
    expertise: int
    """How far the feature is about personality, and about expertise, from 0 to 100."""


def _one_each(item: dict[str, Any], count: int) -> dict[str, Any]:
    return {"type": "array", "items": item, "minItems": count, "maxItems": count}


async def conversation_ratio(speaker: Speaker, passages: Sequence[str]) -> float:
    """How conversational the passages are on average, from 0 to 1."""
    schema = object_of({"scores": _one_each(_SCORE, len(passages))})
    return fmean((await ask(speaker, "conversation", schema, passages=passages))["scores"]) / 100


async def explain(speaker: Speaker, passages: Sequence[str]) -> Explanation:
    """A judge's account of what these passages, in which one feature fires, have in common."""
    return Explanation(**await ask(speaker, "explanation", _EXPLANATION, passages=passages))


async def detection_score(
    speaker: Speaker, explanation: str, firing: Sequence[str], others: Sequence[str]
) -> float:
    """Balanced accuracy in telling the feature's passages from others'. Chance is 0.5."""
    mixed = [(text, True) for text in firing] + [(text, False) for text in others]
    random.Random(explanation).shuffle(mixed)
    schema = object_of({"fits": _one_each({"type": "boolean"}, len(mixed))})
    passages = [text for text, _ in mixed]
    verdict = await ask(speaker, "detection", schema, explanation=explanation, passages=passages)
    right = [
        (truth, guess == truth) for (_, truth), guess in zip(mixed, verdict["fits"], strict=True)
    ]
    return fmean(fmean(hit for truth, hit in right if truth == side) for side in (True, False))
