"""One message through the judging model: a quote for each flag, or none."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sotlab.engines.speaker import Speaker
from sotlab.engines.structured import object_of
from sotlab.errors import CallFailed
from sotlab.judging.chat.message import Found, flagged, said
from sotlab.judging.codebook import ChatCodebook, Flag
from sotlab.judging.config import JudgeConfig
from sotlab.judging.judgement import Judgement, LabelledSpan, Scene, count_words
from sotlab.judging.llm.asking import ask, over_window
from sotlab.judging.llm.quotes import QUOTE_SCHEMA, locate
from sotlab.judging.llm.windows import Window, windows
from sotlab.runs.concurrency import together


@dataclass(frozen=True)
class ChatLlmJudge:
    """Flags a message by asking a model, once for each instrument and window."""

    speaker: Speaker
    codebook: ChatCodebook
    config: JudgeConfig

    async def __call__(self, text: str, scene: Scene | None = None) -> Judgement:
        """The message's flags. An instrument that fails on any window is missing for all of it."""
        instruments = self.codebook.instruments
        failures: dict[str, str] = {}
        evidence: list[Found | None] = []

        async def read(name: str, window: Window) -> None:
            flags = {flag: self.codebook.labels[flag] for flag in instruments[name]}
            try:
                read_window = partial(self._read, flags, scene or Scene(), text)
                for window_evidence in await over_window(text, window, read_window):
                    evidence.extend(window_evidence)
            except CallFailed as error:
                failures.setdefault(name, str(error))

        pieces = windows(text, said(text), self.config.window)
        await together([read(name, window) for name in instruments for window in pieces])
        missing = [flag for name in failures for flag in instruments[name]]
        return replace(
            flagged(text, self.codebook, filter(None, evidence), missing),
            discarded=evidence.count(None),
            failures=[f"{name}: {why}" for name, why in sorted(failures.items())],
        )

    async def _read(
        self, flags: Mapping[str, Flag], scene: Scene, text: str, window: Window
    ) -> list[Found | None]:
        """The evidence of these flags in one window, with None for a quote that is not in the
        text."""
        shown = text[window.lead : window.end].strip()
        verdict = await ask(
            self.speaker,
            "flags",
            object_of({name: _schema(flag) for name, flag in flags.items()}),
            flags=flags,
            wording=self.config.wording,
            scene=scene,
            words=count_words(text, said(text)),
            text=shown,
        )
        evidence: list[Found | None] = []
        for name, flag in flags.items():
            for item in verdict[name]:
                quote, level = (item["quote"], item["level"]) if flag.levels else (item, 1)
                place = locate(text, window, [quote])[0]
                # A message that is only an emoji has no word to be found by.
                if not place and quote.strip() == shown:
                    place = (window.start, window.end)
                evidence.append((LabelledSpan(*place, name), int(level)) if place else None)
        return evidence


def _schema(flag: Flag) -> dict[str, Any]:
    levels = {"enum": list(range(1, len(flag.levels) + 1))}
    item = object_of({"quote": QUOTE_SCHEMA, "level": levels}) if flag.levels else QUOTE_SCHEMA
    return {"type": "array", "items": item, "maxItems": 1}
