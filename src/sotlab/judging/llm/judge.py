"""A whole trace through the judging model: every window, every instrument.

A window that overflows the context is halved until it fits. After an empty or malformed verdict the
model is asked again, three times in all. A quote may differ from the text in case, spacing and
quotation marks, and one that repeats a passage is discarded.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from sotlab.engines.speaker import Speaker
from sotlab.engines.structured import object_of
from sotlab.errors import CallFailed
from sotlab.judging.codebook import Codebook, Label
from sotlab.judging.config import JudgeConfig
from sotlab.judging.judgement import (
    Judgement,
    Persona,
    Scene,
    count_spans,
    count_words,
    judged_parts,
)
from sotlab.judging.llm.asking import ask, over_window
from sotlab.judging.llm.behaviours import Evidence, read_behaviours
from sotlab.judging.llm.numbered import label_sentences
from sotlab.judging.llm.personas import PersonaReader
from sotlab.judging.llm.windows import Window, windows
from sotlab.judging.personality import expertise_diversity, personality_diversity
from sotlab.runs.concurrency import together

_COMPLEXITY = object_of({"complexity": {"enum": list(range(1, 8))}})


@dataclass(frozen=True)
class LlmJudge:
    """Labels a trace and finds its personas by asking a model."""

    speaker: Speaker
    codebook: Codebook
    config: JudgeConfig
    embed: Callable[[Sequence[str]], Any] | None = None

    async def __call__(self, text: str, scene: Scene | None = None) -> Judgement:
        """The trace's judgement. An instrument that fails on any window is missing for all of
        it."""
        parts = judged_parts(text)
        pieces = windows(text, parts, self.config.window)
        reader = PersonaReader(self.speaker, self.config.wording, text)
        failures: dict[str, str] = {}
        personas: list[Persona] = []
        evidence: dict[str, list[Evidence]] = {name: [] for name in self.codebook.instruments}

        async def read(name: str, labels: Mapping[str, Label], window: Window) -> None:
            read_labels = label_sentences if self.config.mode == "sentences" else read_behaviours
            read_window = partial(read_labels, self.speaker, labels, self.config.wording, text)
            try:
                evidence[name].extend(await over_window(text, window, read_window))
            except CallFailed as error:
                failures.setdefault(name, str(error))

        async def read_personas() -> None:
            try:
                personas.extend(await reader.read(pieces if self.config.personas else []))
            except CallFailed as error:
                failures["personas"] = str(error)

        instruments = self.codebook.instruments.items()
        reads = (read(name, labels, window) for name, labels in instruments for window in pieces)
        await together([read_personas(), *reads])
        missing = [label for name, labels in instruments if name in failures for label in labels]
        readings = [reading for by_window in evidence.values() for reading in by_window]
        spans = sorted(
            span for reading in readings for span in reading.spans if span.label not in missing
        )
        return Judgement(
            words=count_words(text, parts),
            counts=count_spans(spans, self.codebook.labels, missing),
            voices=len(personas) or None,
            spans=spans,
            personas=personas or None,
            diversity=self._diversity(personas) if personas else None,
            discarded=reader.discarded + sum(reading.discarded for reading in readings),
            failures=[f"{name}: {why}" for name, why in sorted(failures.items())],
        )

    async def complexity(self, question: str) -> int:
        """A question's complexity, from 1 to 7. Raises `CallFailed` if there is no verdict."""
        return (await ask(self.speaker, "complexity", _COMPLEXITY, text=question))["complexity"]

    def _diversity(self, personas: Sequence[Persona]) -> dict[str, float]:
        diversity = personality_diversity(personas)
        if self.embed:
            fields = [persona.expertise for persona in personas]
            alike = len(set(fields)) == 1
            diversity["expertise"] = 0.0 if alike else expertise_diversity(self.embed(fields))
        return diversity
