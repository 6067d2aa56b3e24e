"""An engine whose replies come from a Python function, for testing a study with no model."""

import inspect
import random
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sotlab.engines.calls import Reply, Request
from sotlab.engines.config import Sampling
from sotlab.engines.interventions.intervention import Steerings
from sotlab.errors import UserError
from sotlab.runs.hashing import digest
from sotlab.runs.plugins import inherit, load_function, plugin_digest, reads_of
from sotlab.runs.read_records import ReadRecord
from sotlab.runs.watching import EVENTS

SCRIPTED = "scripted"
_WORD = re.compile(r"\s*\S+")


@dataclass(frozen=True)
class ScriptedCall:
    """What a script is asked.

    A script may be async, raise `CallFailed`, or return a whole `Reply`. Each word of its text
    counts as a token, and `max_tokens` and stop strings apply.
    """

    messages: list[dict[str, str]]
    """The chat. Raw text is one message of the user's."""
    rng: random.Random
    """A generator seeded as sampling is, so arms that share a draw get the same numbers."""
    model: str
    sampling: Sampling
    steering: Steerings
    prefill: str
    schema: Mapping[str, Any] | None

    @property
    def prompt(self) -> str:
        """The last message."""
        return self.messages[-1]["content"]


class ScriptEdition:
    """Which of a script's journalled replies still hold, given what it read for them."""

    def __init__(self, script: str, journal: Path) -> None:
        self._script, self._events = script, -1
        # Each edition has a file that lists what the script read. The first that holds is used.
        folder, name = journal / "scripts", digest(plugin_digest(script, "script"))
        numbers = sorted(int(path.stem.partition("-")[2]) for path in folder.glob(f"{name}-*.json"))
        records = {number: ReadRecord(folder / f"{name}-{number}.json") for number in numbers}
        holding = (number for number, record in records.items() if record.holds([script]))
        self.number = next(holding, max(numbers, default=-1) + 1)
        self._record = ReadRecord(folder / f"{name}-{self.number}.json")
        self.record_reads()
        inherit(self._record.stored())  # A replay opens nothing, and still rests on those files.

    def record_reads(self) -> None:
        """Add to this edition any file that the script has read since the last call."""
        if self._events != EVENTS["seen"]:
            self._events = EVENTS["seen"]
            self._record.add(reads_of([self._script]))


class ScriptedEngine:
    """Answers with a script, which returns a whole `Reply`, or text in which a word is a token."""

    width: int | None = None  # There is no residual stream, so no steering check.
    is_float16 = False

    def __init__(self, name: str, script: str) -> None:
        self._name, self._script = name, script
        self._function = load_function(script, "script")

    async def generate(self, request: Request) -> Reply:
        if isinstance(request.prompt, str):
            messages = [{"role": "user", "content": request.prompt}]
        else:
            messages = [dict(message) for message in request.prompt]
        call = ScriptedCall(
            messages=messages,
            rng=random.Random(request.seed),
            model=self._name,
            sampling=request.sampling,
            steering=request.steering,
            prefill=request.prefill,
            schema=request.schema,
        )
        answer = self._function(call)
        if inspect.isawaitable(answer):
            answer = await answer
        if isinstance(answer, Reply):
            return answer
        if not isinstance(answer, str):
            raise UserError(f"The script {self._script} returned {answer!r:.40}. Return text.")
        if request.probes or request.logprobs:
            raise UserError(
                f"Text has no readings or log-probabilities, so {self._script} must return a Reply."
            )
        return _as_reply(answer, request, messages)

    async def close(self) -> None:
        """Nothing is held."""


def _as_reply(text: str, request: Request, messages: list[dict[str, str]]) -> Reply:
    """The text as a reply, cut at the stop strings and at `max_tokens` words."""
    for stop in request.stop:
        text = text.partition(stop)[0]
    words, limit = _WORD.findall(text), request.sampling.max_tokens
    is_cut = len(words) > limit
    return Reply(
        text=request.prefill + ("".join(words[:limit]) if is_cut else text),
        finish_reason="length" if is_cut else "stop",
        prompt_tokens=sum(len(message["content"].split()) for message in messages),
        completion_tokens=min(len(words), limit),
        token_ids=None,
        logprobs=None,
        opened_think=False,
        engine=SCRIPTED,
    )
