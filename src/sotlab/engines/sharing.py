"""Several models at once: one `Model` for each that differs, and a check that they fit."""

import json
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from sotlab.engines.config import ModelConfig
from sotlab.engines.model import Model, engine_kind
from sotlab.errors import UserError

_MOST_OF_A_GPU = 0.95
_HEADROOM = 1.2  # The least that activations and a cache add to the weights.
_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2, "int8": 1}
_FIX = "Give each a lower engine.gpu_memory, or put some behind servers with engine.url."


class SharedModels:
    """Models that are loaded at the same time."""

    def __init__(self, models: Iterable[Model] = ()) -> None:
        self._checked = False
        self.models = list(models)
        _check_shares([model for model in self.models if model.config.engine.kind == "vllm"])

    def model(self, config: ModelConfig) -> Model:
        """The one of that config, which is added if it is new."""
        for known in self.models:
            if known.config == config:
                return known
        self.models.append(Model(config))
        self.models[-1].before_loading = self.check
        _check_shares([model for model in self.models if model.config.engine.kind == "vllm"])
        return self.models[-1]

    def check(self) -> None:
        """Only when a call needs a model, so that a finished run replays on any machine."""
        if not self._checked:
            local = [own for own in self.models if not (own.config.url or own.config.script)]
            off_gpu = [own for own in local if _is_kept_off_gpus(own.config)]
            if off_gpu:
                check_fit(off_gpu, _machine_memory(), gpus=0)
            if others := [own for own in local if own not in off_gpu]:
                check_fit(others, *_memory())
            self._checked = True


def check_fit(models: Sequence[Model], memory: int, gpus: int) -> None:
    """`memory` is that of one GPU, or of the machine if it has none."""
    on_vllm = [own for own in models if gpus and engine_kind(own.config) == "vllm"]
    _check_shares(on_vllm)
    free = float(memory * max(gpus, 1))
    for model in on_vllm:
        engine = model.config.engine
        sharing_weights = engine.tensor_parallel * engine.vllm.get("pipeline_parallel_size", 1)
        replicas = engine.vllm.get("data_parallel_size", 1)
        if sharing_weights * replicas > gpus:
            raise UserError(f"{model.name} asks for {sharing_weights * replicas} GPUs, of {gpus}.")
        weights, cache = _weight_bytes(model, on_gpu=True), _kv_cache_bytes(model)
        if engine.vllm.get("enable_expert_parallel"):
            weights /= replicas
        needed = max(_HEADROOM * weights, weights + cache)
        if needed > (share := engine.gpu_memory * memory * sharing_weights):
            raise UserError(
                f"{model.name} needs at least {needed / 1e9:.1f} GB, with {cache / 1e9:.1f} for "
                f"one request's KV cache, and its engine.gpu_memory gives it {share / 1e9:.1f}. "
                "Raise that, lower engine.max_context, or put it behind a server."
            )
        free -= share * replicas
    others = [own for own in models if own not in on_vllm]
    if (needed := _HEADROOM * sum(_weight_bytes(own, bool(gpus)) for own in others)) > free:
        raise UserError(
            f"{', '.join(own.name for own in others)} need at least {needed / 1e9:.1f} GB, "
            f"and there are {free / 1e9:.1f}. Put some behind servers with engine.url."
        )


def _check_shares(models: Sequence[Model]) -> None:
    """Every engine in this process starts on the first GPU."""
    total = sum(own.config.engine.gpu_memory for own in models)
    if len(models) > 1 and total > _MOST_OF_A_GPU + 1e-9:
        names = ", ".join(own.name for own in models)
        raise UserError(f"{names} ask for {total:.0%} of one GPU together. {_FIX}")


def _kv_cache_bytes(model: Model) -> int:
    """In bytes, at the least. vLLM does not start unless a request of the whole context fits."""
    config, shape = model.config, model.files.shape
    context = config.engine.max_context or shape("max_position_embeddings")
    heads, layers = shape("num_attention_heads"), shape("num_hidden_layers")
    if not (context and heads and layers):
        return 0
    if kinds := shape("layer_types"):
        layers = kinds.count("full_attention")
    elif shape("sliding_window") and shape("use_sliding_window") is not False:
        context = min(context, shape("sliding_window"))
    if latent := shape("kv_lora_rank"):  # Latent attention keeps one short vector a token.
        width = latent + (shape("qk_rope_head_dim") or 0)
    else:
        head_size = shape("head_dim") or shape("hidden_size") // heads
        width = 2 * head_size * (shape("num_key_value_heads") or heads)
    is_quantised = config.variant.get("kv_cache_dtype", "auto") != "auto"
    return context * layers * width * (1 if is_quantised else _BYTES.get(config.dtype, 2))


def _weight_bytes(model: Model, on_gpu: bool) -> float:
    config = model.config
    if config.variant:  # Its size on disk says little about its size in memory.
        return 0
    width = _BYTES.get(config.dtype, None if on_gpu else 4)
    files = list(model.files.with_weights().glob("*.safetensors"))
    return sum(_parameters(own) * width if width else own.stat().st_size for own in files)


def _parameters(path: Path) -> int:
    with path.open("rb") as file:
        try:
            header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), 2**27)))
        except ValueError:
            raise UserError(f"{path} is damaged, or is not safetensors.") from None
    return sum(math.prod(own["shape"]) for key, own in header.items() if key != "__metadata__")


def _is_kept_off_gpus(config: ModelConfig) -> bool:
    is_placed = config.dtype == "int8" or config.engine.device in ("cpu", "mps")
    return is_placed and engine_kind(config) == "transformers"


def _machine_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _memory() -> tuple[int, int]:
    import torch

    if gpus := torch.cuda.device_count():
        return torch.cuda.get_device_properties(0).total_memory, gpus
    return _machine_memory(), 0
