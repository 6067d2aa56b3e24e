"""Does a judge see conversation where there is some, and only there?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from sotlab.judging.judgement import Judgement
from sotlab.runs.config import read_yaml

_MEASURES = {"conflict": 0, "question_answering": 0, "personas": 1}
"""What one voice that lists its trials must be given."""
COLUMNS = ("Control", "Measure", "Must be", "Found in each text", "Result")


@dataclass(frozen=True)
class Control:
    name: str
    measure: str
    expected: str
    found: list[int | None]
    verdict: Literal["passed", "FAILED", "does not apply"]

    @property
    def cells(self) -> list[str]:
        found = ", ".join("failed" if value is None else str(value) for value in self.found)
        return [self.name, self.measure, self.expected, found, self.verdict]


@cache
def _texts() -> dict[str, list[str]]:
    return read_yaml(Path(__file__).with_name("controls.yaml"))


def control_texts() -> list[str]:
    return [text for texts in _texts().values() for text in texts]


def check_controls(judgements: Sequence[Judgement], finds_personas: bool) -> list[Control]:
    """`judgements` are of `control_texts`, in order. Each must pass, and a failure does not.

    With no judgements, none applies.
    """
    single = len(_texts()["one_voice"])
    controls = []
    for name, own, more in [
        ("one voice listing trials", judgements[:single], False),
        ("dialogue with no speaker tags", judgements[single:], True),
    ]:
        for measure, floor in _MEASURES.items():
            expected = f"over {floor}" if more else str(floor)
            counts = [_counts(judgement, finds_personas) for judgement in own]
            if not counts or any(measure not in count for count in counts):
                controls.append(Control(name, measure, expected, [], "does not apply"))
                continue
            found = [count[measure] for count in counts]
            passed = all(n is not None and (n > floor if more else n == floor) for n in found)
            controls.append(
                Control(name, measure, expected, found, "passed" if passed else "FAILED")
            )
    return controls


def _counts(judgement: Judgement, finds_personas: bool) -> Mapping[str, int | None]:
    """A null without a failure is a label that this judge does not give."""
    counts = {k: n for k, n in judgement.counts.items() if n is not None or judgement.failures}
    return counts | ({"personas": judgement.voices} if finds_personas else {})
