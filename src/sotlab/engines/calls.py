"""What goes into a model call, and what comes out."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal, Protocol

from sotlab.engines.config import Sampling
from sotlab.engines.interventions.intervention import Intervention, Steerings
from sotlab.engines.steering import Probe
from sotlab.errors import UserError
from sotlab.text.reasoning import Split, split_reasoning

Prompt = str | Sequence[Mapping[str, str]]
"""Raw text for a base model, or chat messages with `role` and `content`."""


def user_turn(text: str) -> Prompt:
    """A chat of one message from the user."""
    return [{"role": "user", "content": text}]


def checked_prompt(prompt: Any) -> Prompt:
    """The prompt as plain data. Raises `UserError` if it is neither text nor a chat."""
    if isinstance(prompt, str):
        return prompt
    match prompt:
        case [*_, {"role": "assistant"}]:
            raise UserError("The last message is the assistant's. Pass its start as `prefill`.")
        case [_, *_] if all(map(_is_message, prompt)):
            return [dict(message) for message in prompt]
    raise UserError("A prompt is raw text, or a list of messages with text as role and content.")


def _is_message(message: Any) -> bool:
    match message:
        case {"role": str(), "content": str()}:
            return True
    return False


def prompt_characters(prompt: Prompt) -> int:
    """The length of a prompt's text, without any template."""
    return (
        len(prompt)
        if isinstance(prompt, str)
        else sum(len(message["content"]) for message in prompt)
    )


@dataclass(frozen=True)
class Request:
    """One call, as an engine receives it."""

    prompt: Prompt
    sampling: Sampling
    seed: int = 0
    steering: Steerings = None
    prefill: str = ""
    stop: tuple[str, ...] = ()
    schema: Mapping[str, Any] | None = None
    logprobs: bool = False
    on_progress: Callable[[str], None] | None = None
    """Called with all of the text generated so far."""
    probes: Sequence[Probe] = ()
    on_reading: Callable[[list[float]], None] | None = None
    """Called with the probes' readings at the newest token that `on_progress` has shown. Only the
    transformers engine has them before the reply ends."""
    on_tokens: Callable[[list[int], list[bool]], None] | None = None
    """Called beside `on_progress` with the ids generated so far. Behind a probe's gate, the
    transformers engine also says of each but the newest whether it was steered."""
    goes_first: bool = False
    """The transformers engine takes such requests before any others, in a batch of their own."""

    @cached_property
    def intervention(self) -> Intervention | None:
        return Intervention.of(self.steering, self.probes)


@dataclass(frozen=True)
class Reply:
    """What a model said in one call, and what was measured on the way."""

    text: str
    """The assistant's whole turn: the prefill, then what was generated, up to any stop string."""
    finish_reason: Literal["stop", "length"]
    prompt_tokens: int
    completion_tokens: int
    token_ids: list[int] | None
    """The generated tokens, with the one that ended the reply. None if a server withholds them."""
    logprobs: list[float] | None
    """The log-probability of each generated token, before temperature and truncation. None unless
    asked for."""
    opened_think: bool
    """The prompt left a think block open, so `text` starts as reasoning."""
    engine: str
    forced: bool = False
    """It reached `thinking_budget` inside its think block, which was then closed for it."""
    readings: list[list[float]] | None = None
    """Each probe's reading at each generated token. None unless probes were given."""
    steered_spans: list[list[int]] | None = None
    """The steered positions as [first, after last], counted from the prompt's first token. The
    reply's last token is in none, since nothing follows from it. None without steering."""

    def __post_init__(self) -> None:
        # From the journal they come as JSON. Few stages read them, and they are most of a replay.
        if type(vars(self)["token_ids"]) is bytes:
            vars(self)["_unparsed_ids"] = vars(self).pop("token_ids")

    if not TYPE_CHECKING:  # Or mypy would let any attribute pass.

        def __getattr__(self, name: str) -> Any:
            if name != "token_ids":
                raise AttributeError(f"'Reply' object has no attribute {name!r}")
            return vars(self).setdefault(name, json.loads(self._unparsed_ids))

    @property
    def truncated(self) -> bool:
        """Whether it was cut off at `max_tokens`."""
        return self.finish_reason == "length"

    @property
    def steered(self) -> list[bool]:
        """For each generated token, whether it was steered."""
        flags = [False] * (self.prompt_tokens + self.completion_tokens)
        for first, last in self.steered_spans or ():
            flags[first:last] = [True] * (last - first)
        return flags[self.prompt_tokens :]

    @property
    def reasoning(self) -> str:
        """The text inside the think block."""
        return self._split.reasoning

    @property
    def answer(self) -> str:
        """The text outside the think block."""
        return self._split.answer

    @cached_property
    def _split(self) -> Split:
        return split_reasoning(self.text, opened=self.opened_think)


def steering_notes(*replies: Reply) -> list[str]:
    """How many tokens were steered and what each probe read, over replies of one speaker."""
    notes, tokens = [], sum(reply.completion_tokens for reply in replies)
    if any(reply.steered_spans is not None for reply in replies):
        generated = sum(sum(reply.steered) for reply in replies)
        in_all = sum(last - first for reply in replies for first, last in reply.steered_spans or ())
        in_prompt = f", and {in_all - generated:,} of the prompt" if in_all > generated else ""
        notes.append(f"steered {generated:,} of {tokens:,} tokens{in_prompt}")
    by_probe = zip(*(reply.readings for reply in replies if reply.readings), strict=True)
    for number, by_reply in enumerate(by_probe):
        read = [value for readings in by_reply for value in readings]
        notes.append(f"probe {number}: mean {fmean(read):.3g}, {min(read):.3g} to {max(read):.3g}")
    return notes


class Engine(Protocol):
    """What runs a model. Any number of calls may wait on it at once."""

    width: int | None
    """The width of the residual stream. None where the engine cannot steer."""
    is_float16: bool

    async def generate(self, request: Request) -> Reply: ...

    async def close(self) -> None: ...
