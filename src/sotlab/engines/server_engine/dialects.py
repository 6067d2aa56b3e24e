"""What each kind of OpenAI-compatible server takes in a request, and under which names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from sotlab.engines.calls import Request
from sotlab.engines.config import EFFORT_IS_FOR_HOSTED_MODELS, ModelConfig, Sampling, ServerApi
from sotlab.engines.schemas import spaced
from sotlab.engines.server_engine.portable_schemas import is_strict, portable
from sotlab.errors import UserError

_EXTRA_SAMPLING = ("top_k", "min_p", "repetition_penalty", "ignore_eos")
_AS_IN_VLLM = {name: name for name in _EXTRA_SAMPLING}


@dataclass(frozen=True)
class Dialect:
    """The request fields of one kind of server."""

    title: str
    extra_sampling: Mapping[str, str] = field(default_factory=dict)
    """Its names for the sampling settings that OpenAI's API lacks."""
    no_top_k: int = -1
    """Its value of `top_k` for no limit."""
    always: Mapping[str, Any] = field(default_factory=dict)
    """Fields that go with every request."""
    limit_field: str = "max_tokens"
    """Its name for `max_tokens` in a chat."""
    seed_bits: int = 31
    """The size of the seeds that it takes. 0 where a seed is refused."""
    runs_template: bool = False
    """It takes `chat_template_kwargs`, and enforces any JSON schema."""
    needs_spaces: bool = False
    """Its grammar would write JSON with no spaces, unless a schema asks for them."""
    has_logprobs: bool = True
    hides_reasoning: bool = False
    """The content is always an answer, even when it is cut off."""

    def body(self, request: Request, config: ModelConfig, is_chat: bool) -> dict[str, Any]:
        """The request's fields beside the model and the prompt. Refuses what would be ignored."""
        sampling = request.sampling
        self._check(request, config)
        # Neutral values are sent too, or the server would use the model's own defaults.
        values = sampling.model_dump() | {"top_k": sampling.top_k or self.no_top_k}
        values["temperature"] = sampling.applied_temperature
        body = {theirs: values[ours] for ours, theirs in self.extra_sampling.items()}
        body |= {self.limit_field if is_chat else "max_tokens": sampling.max_tokens, **self.always}
        # OpenAI's reasoning models refuse these two fields, and its defaults are neutral.
        for name in ("temperature", "top_p"):
            if values[name] != 1 or self is not OPENAI:
                body[name] = values[name]
        if self.seed_bits:
            body["seed"] = request.seed % 2**self.seed_bits
        if request.stop:
            body["stop"] = list(request.stop)
        if sampling.reasoning_effort:
            body["reasoning_effort"] = sampling.reasoning_effort
        if request.schema is not None:
            body["response_format"] = self._response_format(request.schema)
        if request.logprobs:
            body["logprobs"] = True if is_chat else 0
        if request.on_progress:
            body["stream_options"] = {"include_usage": True}
        if is_chat and self.runs_template:
            body["chat_template_kwargs"] = config.template_args
        return body | config.engine.extra_body

    def _response_format(self, schema: Mapping[str, Any]) -> dict[str, Any]:
        sent = schema if self.runs_template else portable(schema)
        if self.needs_spaces:
            sent = spaced(sent)
        strict = self.runs_template or is_strict(sent)
        return {
            "type": "json_schema",
            "json_schema": {"name": "reply", "schema": sent, "strict": strict},
        }

    def _check(self, request: Request, config: ModelConfig) -> None:
        """Refuse a setting that this kind of server would ignore or reject."""
        sampling = request.sampling
        ignored = [
            f"sampling.{name}"
            for name in _EXTRA_SAMPLING
            if name not in self.extra_sampling
            and getattr(sampling, name) != Sampling.model_fields[name].default
        ]
        if config.template_args and not self.runs_template:
            ignored.append("template_args")
        if ignored:
            raise UserError(
                f"{config.url} is {self.title}, which is not known to take {ignored[0]}. Remove "
                "it. If the server does take it, set engine.api, or send it in engine.extra_body."
            )
        if sampling.reasoning_effort and self.runs_template:
            raise UserError(f"{config.url} is {self.title}. {EFFORT_IS_FOR_HOSTED_MODELS}")
        if request.logprobs and not self.has_logprobs:
            raise UserError(f"{config.url} is {self.title}, which gives no log-probabilities.")
        is_reasoning = self is OPENAI and sampling.reasoning_effort not in (None, "none")
        if is_reasoning and (sampling.temperature, sampling.top_p) != (1, 1):
            raise UserError("OpenAI's reasoning models need sampling.temperature and top_p at 1.")


VLLM = Dialect(
    "vLLM",
    _AS_IN_VLLM,
    always={
        "return_token_ids": True,
        "skip_special_tokens": False,
        "spaces_between_special_tokens": False,
    },
    seed_bits=63,
    runs_template=True,
    needs_spaces=True,
)
SGLANG = Dialect("SGLang", _AS_IN_VLLM, always={"skip_special_tokens": False}, runs_template=True)
LLAMA_CPP = Dialect(
    "llama.cpp",
    _AS_IN_VLLM | {"repetition_penalty": "repeat_penalty"},
    no_top_k=0,
    runs_template=True,
)
OLLAMA = Dialect("Ollama")
OPENAI = Dialect("OpenAI's API", limit_field="max_completion_tokens", hides_reasoning=True)
GEMINI = Dialect("Gemini's API", seed_bits=0, has_logprobs=False, hides_reasoning=True)
PLAIN = Dialect("a server of no known kind")

DIALECTS: dict[ServerApi, Dialect] = {
    "vllm": VLLM,
    "sglang": SGLANG,
    "llama.cpp": LLAMA_CPP,
    "ollama": OLLAMA,
    "openai": OPENAI,
    "gemini": GEMINI,
    "plain": PLAIN,
}
_BY_HOST = {"api.openai.com": OPENAI, "generativelanguage.googleapis.com": GEMINI}
_BY_OWNER = {
    "vllm": VLLM,
    "sglang": SGLANG,
    "llamacpp": LLAMA_CPP,
    "library": OLLAMA,
    "google": GEMINI,
    # LiteLLM gives "openai" as the owner of any model, so that name says nothing.
    "system": OPENAI,
    "openai-internal": OPENAI,
}


def recognise(config: ModelConfig, owners: Sequence[str | None]) -> Dialect | None:
    """The kind of server, from `engine.api`, its host, or the `owned_by` of its models."""
    named = DIALECTS.get(config.engine.api) or _BY_HOST.get(
        urlsplit(config.url or "").hostname or ""
    )
    return named or next((_BY_OWNER[owner] for owner in owners if owner in _BY_OWNER), None)
