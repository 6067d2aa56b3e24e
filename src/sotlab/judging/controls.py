"""Does a judge see conversation where there is some, and only there?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from sotlab.judging.judgement import Judgement
from sotlab.runs.config import read_yaml

_MEASURES = {"conflict": 0, "question_answering": 0, "personas": 1}
"""The count that one voice listing its trials must be given, and that a dialogue must exceed."""
COLUMNS = ("Control", "Measure", "Must be", "Found in each text", "Result")


@dataclass(frozen=True)
class Control:
    """How a judge did on one measure, over texts whose answer is known."""

    name: str
    measure: str
    expected: str
    found: list[int | None]
    verdict: Literal["passed", "FAILED", "does not apply"]

    @property
    def cells(self) -> list[str]:
        counts = ", ".join("failed" if value is None else str(value) for value in self.found)
        return [self.name, self.measure, self.expected, counts, self.verdict]


@cache
def _texts() -> dict[str, list[str]]:
    return read_yaml(Path(__file__).with_name("controls.yaml"))


def control_texts() -> list[str]:
    return [text for texts in _texts().values() for text in texts]


def check_controls(judgements: Sequence[Judgement], finds_personas: bool) -> list[Control]:
    """The controls, from the judgements of `control_texts` in order. Every text must pass, and one
    on which the judge failed does not. With no judgements, none applies."""
    one_voice_texts = len(_texts()["one_voice"])
    controls = []
    for name, group, must_exceed in [
        ("one voice listing trials", judgements[:one_voice_texts], False),
        ("dialogue with no speaker tags", judgements[one_voice_texts:], True),
    ]:
        for measure, floor in _MEASURES.items():
            expected = f"over {floor}" if must_exceed else str(floor)
            counts = [_counts(judgement, finds_personas) for judgement in group]
            if not counts or any(measure not in count for count in counts):
                controls.append(Control(name, measure, expected, [], "does not apply"))
                continue
            values = [count[measure] for count in counts]
            passed = all(
                value is not None and (value > floor if must_exceed else value == floor)
                for value in values
            )
            controls.append(
                Control(name, measure, expected, values, "passed" if passed else "FAILED")
            )
    return controls


def _counts(judgement: Judgement, finds_personas: bool) -> Mapping[str, int | None]:
    """A judgement's counts, with its personas. A null without a failure is a label that this judge
    does not give, and is left out."""
    counts = {
        label: count
        for label, count in judgement.counts.items()
        if count is not None or judgement.failures
    }
    return counts | ({"personas": judgement.voices} if finds_personas else {})
