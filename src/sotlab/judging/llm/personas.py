"""The voices in a trace: who they are, and which text is whose."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from sotlab.engines.speaker import Speaker
from sotlab.engines.structured import object_of
from sotlab.judging.config import Wording
from sotlab.judging.judgement import Persona
from sotlab.judging.llm.asking import ask, over_window
from sotlab.judging.llm.quotes import QUOTE_SCHEMA, locate
from sotlab.judging.llm.windows import Window
from sotlab.judging.personality import AGREEMENT, ITEMS, traits
from sotlab.text.reasoning import Span
from sotlab.text.sentences import sentences

MOST_PERSONAS = 12
_PROFILE = object_of(
    {
        "expertise": {"type": "string", "minLength": 1, "maxLength": 80},
        **{item: {"enum": list(AGREEMENT)} for item in ITEMS},
    }
)


@dataclass
class PersonaReader:
    """Reads a trace's windows in order, so that a voice that returns is not counted twice."""

    speaker: Speaker
    wording: Wording
    text: str
    discarded: int = 0
    _profiles: list[dict[str, Any]] = field(default_factory=list)
    _turns: list[tuple[int, Span]] = field(default_factory=list)

    async def read(self, windows: Sequence[Window]) -> list[Persona]:
        for window in windows:
            await over_window(self.text, window, self._read_window)
        personas = []
        for voice, profile in enumerate(self._profiles):
            answers = [AGREEMENT.index(profile[item]) + 1 for item in ITEMS]
            spans = _merged([span for owner, span in self._turns if owner == voice])
            personas.append(Persona(profile["expertise"], answers, traits(answers), spans))
        return personas

    async def _read_window(self, window: Window) -> None:
        """Add the window's new voices to the profiles, and its turns to theirs."""
        known = self._profiles
        listed = {"type": "array", "items": _PROFILE, "minItems": 0 if known else 1}
        schema = object_of({"new_voices": listed | {"maxItems": MOST_PERSONAS - len(known)}})
        profiles = known + (await self._ask("personas", schema, window, known))["new_voices"]
        turns = await self._find_turns(window, profiles) if len(profiles) > 1 else []
        # Text before the first quoted turn goes on from the window before.
        owners = {window.start: self._turns[-1][0] if self._turns else 0}
        if turns and not self._turns and self._is_opening(window, turns[0][0]):
            owners = {window.start: turns[0][1]}
        owners |= {max(start, window.start): voice for start, voice in turns}
        # A new voice that has no text is not kept.
        kept = sorted({*range(len(known)), *owners.values()})
        self.discarded += len(profiles) - len(kept)
        self._profiles = [profiles[voice] for voice in kept]
        for start, end in pairwise([*sorted(owners), window.end]):
            self._turns.append((kept.index(owners[start]), (start, end)))

    def _is_opening(self, window: Window, position: int) -> bool:
        """Whether `position` is in the window's first sentence."""
        return position < next(sentences(self.text, (window.start, window.end)))[1]

    async def _find_turns(
        self, window: Window, profiles: list[dict[str, Any]]
    ) -> list[tuple[int, int]]:
        """Where each turn starts, and whose it is."""
        voices = list(range(1, len(profiles) + 1))
        turn = object_of({"first_words": QUOTE_SCHEMA, "voice": {"enum": voices}})
        most = 2 * sum(1 for _ in sentences(self.text, (window.lead, window.end)))
        schema = object_of({"turns": {"type": "array", "items": turn, "maxItems": most}})
        turns = (await self._ask("turns", schema, window, profiles))["turns"]
        places = locate(self.text, window, (turn["first_words"] for turn in turns))
        self.discarded += places.count(None)
        located = zip(places, turns, strict=True)
        return sorted((place[0], int(turn["voice"]) - 1) for place, turn in located if place)

    async def _ask(
        self, template: str, schema: dict[str, Any], window: Window, voices: list[dict[str, Any]]
    ) -> Any:
        return await ask(
            self.speaker,
            template,
            schema,
            strict=self.wording == "strict",
            voices=voices,
            items=ITEMS,
            agreement=AGREEMENT,
            text=self.text[window.lead : window.end].strip(),
        )


def _merged(spans: list[Span]) -> list[Span]:
    """Ordered spans, with those that touch made one."""
    merged: list[Span] = []
    for start, end in spans:
        joins = merged and merged[-1][1] == start
        merged.append((merged.pop()[0] if joins else start, end))
    return merged
