"""Reading a server's answer: chat or completion, whole or in chunks."""

import math
from dataclasses import dataclass, field
from typing import Any

from sotlab.engines.calls import Reply, Request
from sotlab.engines.identity import STEERING_FIELD
from sotlab.errors import CallFailed
from sotlab.text.limits import REPLY_CHARS
from sotlab.text.reasoning import CLOSE, OPEN
from sotlab.text.secrets import redact
from sotlab.text.unicode import well_formed

SERVER = "server"


class NullContent(CallFailed):
    """The server stopped as usual, and sent no text. Some do so now and then."""


@dataclass
class Received:
    """A server's answer so far."""

    content: str = ""
    reasoning: str = ""
    finish_reason: str | None = None
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    usage: dict[str, Any] | None = None
    model: str | None = None
    has_text: bool = False
    """Whether any text came. An empty text counts, and a null does not."""
    account: dict[str, Any] | None = None
    """What `sotlab serve` says of the steering and the probes."""

    def add(self, chunk: dict[str, Any]) -> None:
        """Take in one chunk of a stream, or a whole response."""
        self.usage = chunk.get("usage") or self.usage
        self.model = chunk.get("model") or self.model
        self.account = chunk.get(STEERING_FIELD) or self.account
        for choice in (chunk.get("choices") or [])[:1]:
            message = choice.get("message") or choice.get("delta") or {}
            self.content += message.get("content") or choice.get("text") or ""
            self.has_text |= (message.get("content"), choice.get("text")) != (None, None)
            # vLLM renamed this field, and other servers keep the old name.
            self.reasoning += message.get("reasoning") or message.get("reasoning_content") or ""
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            self.token_ids += choice.get("token_ids") or []
            logprobs = choice.get("logprobs") or {}
            # A completion lists them under the first name, and a chat under the second.
            self.logprobs += logprobs.get("token_logprobs") or []
            self.logprobs += [token["logprob"] for token in logprobs.get("content") or []]
        if len(self.content) + len(self.reasoning) > REPLY_CHARS:
            raise CallFailed(f"The reply is longer than {REPLY_CHARS:,} characters.")

    def text(self, opened: bool | None) -> str:
        """The text as the model wrote it, with the tags that the server's parser took out."""
        if not self.reasoning:
            return self.content
        closed = self.content or self.finish_reason == "stop"
        return f"{'' if opened else OPEN}{self.reasoning}{CLOSE if closed else ''}{self.content}"

    def reply(self, request: Request, opened: bool | None) -> Reply:
        """The finished reply, checked. `opened` is None where the server hides its template."""
        if self.finish_reason not in ("stop", "length"):
            raise CallFailed(
                f"The server ended the reply with {redact(repr(self.finish_reason)):.80}."
            )
        if self.finish_reason == "stop" and not (self.has_text or self.reasoning):
            raise NullContent("The server's reply has null as its content.")
        if not self.usage:
            raise CallFailed("The server gave no token counts.")
        if request.logprobs and not self.logprobs:
            raise CallFailed("The server gave no log-probabilities.")
        counts = self.usage["prompt_tokens"], _generated(self.usage)
        if not all(
            type(number) is int and 0 <= number < 2**31 for number in (*counts, *self.token_ids)
        ):
            raise CallFailed("The server's token counts or ids are not whole numbers.")
        if request.logprobs and not all(map(_is_number, self.logprobs)):
            raise CallFailed("The server's log-probabilities are not numbers.")
        text, cut_off = well_formed(self.text(opened)), self.finish_reason == "length"
        if opened is None:
            # Cut off before any tag, it may all be reasoning, which must never be graded.
            opened = cut_off and request.schema is None and OPEN not in text
        return Reply(
            text=request.prefill + text,
            finish_reason="length" if cut_off else "stop",
            prompt_tokens=counts[0],
            completion_tokens=counts[1],
            token_ids=self.token_ids or None,
            logprobs=self.logprobs if request.logprobs else None,
            opened_think=opened,
            engine=SERVER,
            **self._accounted(request),
        )

    def _accounted(self, request: Request) -> dict[str, Any]:
        """The parts of a reply that `sotlab serve` adds."""
        names = ["readings"] if request.probes else []
        if request.intervention and not request.intervention.goes_by_position:
            names.append("steered_spans")
        parts = {name: (self.account or {}).get(name) for name in names}
        for name, value in parts.items():
            if not isinstance(value, list):
                raise CallFailed(f"The server gave no {name.replace('_', ' ')}.")
        return parts


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and not math.isnan(value))


def _generated(usage: dict[str, Any]) -> Any:
    """The number of generated tokens, with hidden thinking, which Gemini has only in the total."""
    if "total_tokens" not in usage:
        return usage["completion_tokens"]
    return max(usage.get("completion_tokens") or 0, usage["total_tokens"] - usage["prompt_tokens"])
