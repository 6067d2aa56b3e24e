"""Settings for a judge."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from sotlab.engines.config import ModelConfig, Sampling
from sotlab.runs.plugins import is_plugin
from sotlab.runs.settings import Settings

Wording = Literal["paper", "strict"]
CUES_DESCRIPTION = "the cues judge (a lexical proxy: rules, no model)"
CARD_FILE = "judge.json"
"""Marks a folder as a trained judge."""


class JudgeSampling(Sampling):
    temperature: float = Field(0.0, ge=0)
    """The sampling temperature. 0 means greedy decoding."""
    max_tokens: int = Field(2048, ge=1)
    """The maximum number of tokens in a verdict."""


class KnownSpeakers(Settings):
    """Chats whose speakers are known, on which a judge's personas are checked."""

    file: Path
    """The chats, in any form that `sotlab judge validate --speakers` reads."""
    column: str | None = None
    """The field with the text, if its name is unusual."""
    sample: int | None = Field(None, ge=1)
    """Use a seeded sample of this many chats."""
    turns: int | None = Field(None, ge=1)
    """Use only this many turns from each chat's start."""


class JudgeConfig(Settings):
    """Who labels the behaviours in a text. By default, the `cues` rules."""

    kind: Literal["cues", "llm", "vote", "function", "trained"] = "cues"
    """The kind of judge: `cues`, `llm`, `vote`, `function` or `trained`. If you leave it out, it
    follows from `model`, `voters`, `function` or `trained`."""
    model: ModelConfig | None = None
    """The model of an `llm` judge."""
    sampling: JudgeSampling = JudgeSampling()
    """How an `llm` judge samples its verdicts."""
    wording: Wording = "strict"
    """The definitions that an `llm` judge is given. `paper` has the published ones, and `strict`
    rules out their known false alarms."""
    mode: Literal["quotes", "sentences"] = "quotes"
    """How an `llm` judge answers. With `quotes` it quotes each instance. With `sentences` it gives
    a label to each numbered sentence, which is easier for a small model."""
    window: int = Field(6000, ge=200)
    """The maximum number of characters that an `llm` judge reads in one call. A window that does
    not fit its context is halved."""
    instruments: tuple[str, ...] | None = Field(None, min_length=1)
    """Keep only the labels of these instruments, such as `[conversational]`. An instrument is a
    group of labels that are judged in one call."""
    personas: bool = True
    """Whether an `llm` judge also finds the personas in a trace, and their diversity."""
    known_speakers: KnownSpeakers | None = None
    """Chats on which a run checks an `llm` judge's personas. Unless it passes, no finding on
    personas or their diversity is marked clear."""
    embedder: str | None = "sentence-transformers/all-MiniLM-L6-v2"
    """The encoder that measures how diverse the personas' expertise is, as a hub id or a folder.
    `null` leaves that measure out."""
    complexity: bool = True
    """Whether an `llm` judge in a study also rates each problem's complexity."""
    voters: tuple[str, ...] = ()
    """The judges of a `vote`: two or more names from earlier in the file."""
    function: str | None = None
    """Your own judge, as `file.py:function`. That text can stand for the whole block."""
    trained: Path | None = None
    """A folder that `sotlab judge train` wrote. Its path can stand for the whole block."""

    @model_validator(mode="before")
    @classmethod
    def _infer_kind(cls, value: Any) -> Any:
        if isinstance(value, str) and is_plugin(value):
            value = {"function": value}
        elif isinstance(value, str) and is_trained(value):
            value = {"trained": value}
        kinds = {"model": "llm", "voters": "vote", "function": "function", "trained": "trained"}
        for key, kind in kinds.items():
            if isinstance(value, dict) and value.get(key):
                return {"kind": kind} | value
        return value

    @model_validator(mode="after")
    def _fits_kind(self) -> Self:
        if (self.kind == "llm") != (self.model is not None):
            raise ValueError("an llm judge needs a model, and no other kind takes one")
        if (self.kind == "vote") != bool(self.voters) or len(set(self.voters)) == 1:
            raise ValueError("a vote needs two or more voters, and no other kind takes any")
        if (self.kind == "function") != bool(self.function):
            raise ValueError("a function judge needs its function, and no other kind takes one")
        if (self.kind == "trained") != bool(self.trained):
            raise ValueError("a trained judge needs its folder, and no other kind takes one")
        if self.known_speakers and self.kind != "llm":
            raise ValueError("`known_speakers` is for an llm judge. In a vote, give it to each")
        return self

    @property
    def description(self) -> str:
        if self.function:
            return f"the judge {self.function}"
        if self.trained:
            return f"the trained judge {self.trained}"
        if self.model:
            return f"{self.model.name} as judge, in the {self.wording} wording"
        return f"a vote of {', '.join(self.voters)}" if self.voters else CUES_DESCRIPTION


def is_trained(folder: str) -> bool:
    """Whether a folder holds a trained judge."""
    return Path(folder, CARD_FILE).is_file()
