"""The BFI-10 (Rammstedt and John, 2007) in the lab's own words, and diversity among personas."""

from collections.abc import Sequence
from statistics import pstdev
from typing import Any

from sotlab.judging.judgement import Persona

AGREEMENT = ("strongly disagree", "disagree", "neutral", "agree", "strongly agree")
ITEMS = (
    *("reserved", "trusting", "lazy", "relaxed", "unartistic"),
    *("outgoing", "fault_finding", "thorough", "nervous", "imaginative"),
)
# For each trait, the item that speaks for it and the one that speaks against it.
TRAITS = {
    "extraversion": ("outgoing", "reserved"),
    "agreeableness": ("trusting", "fault_finding"),
    "conscientiousness": ("thorough", "lazy"),
    "neuroticism": ("nervous", "relaxed"),
    "openness": ("imaginative", "unartistic"),
}
DIVERSITIES = (*TRAITS, "expertise")


def traits(answers: Sequence[int]) -> dict[str, float]:
    """Each trait from 1 to 5: the mean of its two items, with the one against it reversed."""
    by_item = dict(zip(ITEMS, answers, strict=True))
    return {
        trait: (by_item[plus] + 6 - by_item[minus]) / 2 for trait, (plus, minus) in TRAITS.items()
    }


def personality_diversity(personas: Sequence[Persona]) -> dict[str, float]:
    """Each trait's population SD, so that a single voice scores 0 and is not dropped."""
    return {trait: pstdev(persona.traits[trait] for persona in personas) for trait in TRAITS}


def expertise_diversity(embeddings: Any) -> float:
    """The mean cosine distance from the centroid. embeddings: [personas, width], unit rows."""
    centroid = embeddings.mean(0)
    # The mean of cos(e, centroid) over unit vectors is the centroid's own length.
    return max(0.0, 1 - float((centroid @ centroid) ** 0.5))
