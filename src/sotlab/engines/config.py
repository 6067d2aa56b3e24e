"""Settings for a model, for the engine that runs it, and for sampling."""

import datetime
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, NonNegativeInt, field_validator, model_validator

from sotlab.errors import UserError, suggest
from sotlab.runs.plugins import plugin_file
from sotlab.runs.settings import Role, Settings

PROMPT_DATE = datetime.date(2026, 1, 1)
_HOTTEST_ON_VLLM = 2
_COLDEST = 1e-5  # vLLM's bound for greedy decoding, too.
ServerApi = Literal["auto", "vllm", "sglang", "llama.cpp", "ollama", "openai", "gemini", "plain"]
EFFORT_IS_FOR_HOSTED_MODELS = (
    "sampling.reasoning_effort is for hosted models. An open model reads it from its chat "
    "template, so give it as template_args.reasoning_effort."
)
_SET_BY_SOTLAB = """logprobs max_completion_tokens max_tokens messages model n prompt
reasoning_effort response_format seed stop stream temperature top_p vllm_xargs"""

# vLLM arguments that the lab sets itself, and the key to use instead.
_RESERVED = {
    "model": "name",
    "revision": "revision",
    "dtype": "dtype",
    "trust_remote_code": "trust_remote_code",
    "tensor_parallel_size": "engine.tensor_parallel",
    "max_model_len": "engine.max_context",
    "gpu_memory_utilization": "engine.gpu_memory",
    "enforce_eager": "engine.eager",
    "quantization": "variant.quantization",
    "kv_cache_dtype": "variant.kv_cache_dtype",
    "load_format": "variant.load_format",
    "hf_overrides": "variant.hf_overrides",
    "generation_config": "sampling",
    "override_generation_config": "sampling",
}
# A run may change `engine` and go on, so only arguments that leave the model as it is may pass.
_HARMLESS = """async_scheduling attention_backend attention_config block_size compilation_config
cpu_offload_gb cudagraph_capture_sizes data_parallel_size disable_cascade_attn
disable_custom_all_reduce distributed_executor_backend enable_chunked_prefill enable_expert_parallel
enable_prefix_caching kv_cache_memory_bytes long_prefill_token_threshold max_cudagraph_capture_size
max_num_batched_tokens max_num_seqs num_gpu_blocks_override pipeline_parallel_size
scheduling_policy speculative_config"""


class Sampling(Settings):
    """All that decides sampling. A model's own generation config is never consulted."""

    temperature: float = Field(0.6, ge=0)
    """The sampling temperature. 0 means greedy decoding."""
    max_tokens: int = Field(1024, ge=1)
    """The maximum number of tokens in a reply, reasoning included."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Sample only from the likeliest tokens whose probabilities add up to this."""
    top_k: int | None = Field(None, ge=1)
    """Sample only from this many of the likeliest tokens."""
    min_p: float = Field(0.0, ge=0, le=1)
    """Drop tokens whose probability is under this fraction of the likeliest token's."""
    repetition_penalty: float = Field(1.0, gt=0)
    """A value above 1 discourages tokens already in the prompt or reply."""
    ignore_eos: bool = False
    """Always generate `max_tokens` tokens, for benchmarks and checks."""
    thinking_budget: int | None = Field(None, ge=1)
    """Close a think block that is still open after this many tokens. The model then answers in what
    is left of `max_tokens`."""
    answer_lead: str = ""
    """Text that begins the answer once the thinking budget has closed the block, so that the model
    does not go on reasoning in its answer."""
    reasoning_effort: str | None = None
    """How long a hosted model thinks, such as `low`. Its thinking counts against `max_tokens`."""

    @model_validator(mode="after")
    def _leaves_room_to_answer(self) -> Self:
        if self.thinking_budget and self.thinking_budget >= self.max_tokens:
            raise ValueError(
                f"thinking_budget is {self.thinking_budget}, which leaves none of max_tokens "
                f"({self.max_tokens}) for the answer. Raise max_tokens"
            )
        return self

    @property
    def applied_temperature(self) -> float:
        """The temperature that an engine is given. Dividing by a tiny one would overflow, and it
        leaves only the likeliest token anyway, so it is 0."""
        return 0.0 if self.temperature < _COLDEST else self.temperature

    def for_vllm(self) -> dict[str, Any]:
        """The settings that vLLM applies itself, under its own names."""
        settings = self.model_dump(exclude={"thinking_budget", "answer_lead", "reasoning_effort"})
        settings["temperature"] = self.applied_temperature
        return settings | {"top_k": self.top_k or -1}  # vLLM's value for no limit.

    def check_vllm_takes_it(self) -> None:
        """Refuse a setting on which vLLM would fail every call."""
        if self.temperature > _HOTTEST_ON_VLLM:
            raise UserError(
                f"The temperature is {self.temperature:g}, and vLLM takes at most "
                f"{_HOTTEST_ON_VLLM}. Lower it, or set engine.kind to transformers."
            )


class EngineConfig(Settings):
    model_config = ConfigDict(hide_input_in_errors=True)  # A mistaken value may be a key.

    kind: Literal["auto", "vllm", "transformers", "server"] = "auto"
    """The engine that runs the model. `auto` picks the server if there is a URL, vLLM if it is
    installed and the model goes on a GPU, and otherwise transformers."""
    max_context: int | None = Field(None, ge=2)
    """The maximum number of tokens in prompt and reply together. By default it is the model's own
    limit."""
    batch_size: int = Field(64, ge=1)
    """The maximum number of replies that the transformers engine generates together."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Where transformers runs the model. `auto` picks CUDA if there is a GPU, or else the CPU."""
    tensor_parallel: int = Field(1, ge=1)
    """The number of GPUs over which vLLM splits the model."""
    gpu_memory: float = Field(0.9, gt=0, le=1)
    """The fraction of each GPU's memory that vLLM takes for weights and KV cache."""
    eager: bool = False
    """Turn off torch.compile and CUDA graphs in vLLM, which then starts sooner and runs slower."""
    steer_layers: tuple[NonNegativeInt, ...] = ()
    """Further layers for vLLM to hook. It always hooks those of the speakers that exist when it
    starts."""
    vllm: dict[str, Any] = {}
    """Further vLLM arguments for scheduling, memory and parallelism, such as `max_num_seqs`."""
    url: str | None = None
    """The address of an OpenAI-compatible server, such as `http://127.0.0.1:8000/v1`."""
    api: ServerApi = "auto"
    """The kind of server, which decides the request fields that it is sent. `auto` goes by its host
    and its list of models. `plain` sends only OpenAI's standard fields."""
    extra_body: Annotated[dict[str, Any], Role.RESULTS] = {}
    """Further fields to send with every request to the server. They are part of the model's
    identity in the journal."""
    requests_per_minute: float | None = Field(None, gt=0)
    """Your account's limit on requests a minute. Each process keeps to it separately."""
    tokens_per_minute: int | None = Field(None, gt=0)
    """Your account's limit on tokens a minute. A request counts as its prompt plus all of
    `max_tokens`."""
    replica: bool = False
    """Declare that this server runs the same model as any other server that uses its name, so that
    they share journalled replies."""
    api_key_env: str | None = Field(None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable that holds the server's API key."""
    concurrency: int = Field(256, ge=1, le=1000)
    """The maximum number of requests in flight to the server."""
    timeout: float = Field(1800, gt=0)
    """The number of seconds to wait for the server's reply."""
    retries: int = Field(6, ge=0)
    """How many times a request is retried, with back-off, after a time-out, a lost connection, a
    429 or a 5xx."""

    @field_validator("vllm")
    @classmethod
    def _harmless(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        allowed = _HARMLESS.split()
        if refused := sorted(arguments.keys() - allowed):
            name = refused[0]
            fix = f"Use the key {_RESERVED[name]}" if name in _RESERVED else suggest(name, allowed)
            raise ValueError(f"{name} cannot be set here. {fix}")
        return arguments

    @field_validator("extra_body")
    @classmethod
    def _only_extra(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if taken := sorted(fields.keys() & _SET_BY_SOTLAB.split()):
            raise ValueError(f"sotlab sets {taken[0]} itself, from the call and from `sampling`")
        return fields


class ModelConfig(Settings):
    model_config = ConfigDict(hide_input_in_errors=True)

    name: str = Field(min_length=1)
    """A Hugging Face hub id, a folder, a server's URL, or the model's name at `engine.url`."""
    revision: str | None = None
    """A branch, tag or commit on the hub. A run stays on the commit that it began with."""
    label: str | None = None
    """A name of your choice that tells apart servers which run different models under one name."""
    script: str | None = None
    """A `file.py:function` that answers in the model's place, for tests. It can also be the model's
    `name`."""
    dtype: Literal["auto", "float32", "bfloat16", "float16", "int8"] = "auto"
    """The weights' type. `auto` is float32 on a CPU and the checkpoint's own on a GPU. `int8` is
    the transformers engine's fast path, always on the CPU."""
    chat_template: str | None = None
    """A Jinja file that replaces the model's chat template, or `plain` for `User:` and `Assistant:`
    lines."""
    template_args: dict[str, Any] = {}
    """Variables for the chat template, such as `enable_thinking`. One that it does not read is an
    error."""
    date: datetime.date = PROMPT_DATE
    """The date that is given to a chat template which writes today's date into the prompt."""
    reasons: bool | None = None
    """Whether replies may start inside a think block, for a server that hides its chat template.
    With `false`, a cut-off reply is read as an answer."""
    variant: dict[
        Literal["quantization", "kv_cache_dtype", "load_format", "hf_overrides"], Any
    ] = {}
    """The vLLM arguments that change what the model says: `quantization`, `kv_cache_dtype`,
    `load_format` and `hf_overrides`."""
    trust_remote_code: Annotated[bool, Role.EXECUTION] = False
    """Allow Python code from the model's repository to run."""
    engine: Annotated[EngineConfig, Role.EXECUTION] = EngineConfig()

    @property
    def url(self) -> str | None:
        """The address of the model's server, if it has one."""
        return self.engine.url or (self.name if "://" in self.name else None)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        """Take a bare name for a whole config, and a script's name for the script."""
        value = {"name": value} if isinstance(value, str) else value
        if not isinstance(value, dict):
            return value
        if isinstance(name := value.get("name"), str) and plugin_file(name):
            return value | {"script": name}
        return {"name": value["script"]} | value if value.get("script") else value

    @model_validator(mode="after")
    def _int8_is_on_the_cpu(self) -> Self:
        if self.dtype == "int8" and self.engine.device not in ("auto", "cpu"):
            raise ValueError(
                f"dtype int8 runs on the CPU, and engine.device is {self.engine.device}"
            )
        return self

    @model_validator(mode="after")
    def _url_fits_engine(self) -> Self:
        if self.url is None:
            if self.engine.kind == "server":
                raise ValueError("engine.kind is server, so engine.url is required")
            if self.engine.extra_body or self.reasons is not None:
                raise ValueError("engine.extra_body and reasons are for a server. Give engine.url")
            return self
        if self.script:
            raise ValueError("there is a URL and a script. Remove one")
        if self.engine.kind not in ("auto", "server"):
            raise ValueError(f"there is a URL, but engine.kind is {self.engine.kind}. Remove one")
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("engine.url must look like http://127.0.0.1:8000/v1")
        if _holds_key(self.url) or ("://" in self.name and _holds_key(self.name)):
            raise ValueError("a URL is stored with the run. Pass its key by engine.api_key_env")
        return self


def _holds_key(url: str) -> bool:
    """Whether the URL has a part in which a secret could be."""
    parts = urlsplit(url)
    return bool(parts.username or parts.password or parts.query or parts.fragment)
