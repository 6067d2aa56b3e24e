"""How much memory a model takes, from its config and the size of its weights."""

import json
import math
import os
from pathlib import Path

from sotlab.engines import hub
from sotlab.engines.config import ModelConfig
from sotlab.engines.files import ModelFiles, base_model
from sotlab.errors import UserError

HEADROOM = 1.2
"""The least that activations and a cache add to the weights."""
_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2, "int8": 1}


def machine_bytes() -> int:
    """The RAM of this machine."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def cached_files(config: ModelConfig) -> ModelFiles | None:
    """Whatever of the model's files is here. Asks nobody."""
    config = base_model(config)  # An adapter is as large as its base, once merged.
    local = Path(config.name)
    folder = local if local.is_dir() else hub.cached_folder(config.name, config.revision)
    return ModelFiles(config, folder, "") if folder and not config.script else None


def files_at_hand(config: ModelConfig) -> ModelFiles | None:
    """The model's files if its config and the size of its weights are here."""
    files = cached_files(config)
    return files if files and stored_bytes(files) else None


def stored_bytes(files: ModelFiles) -> int:
    """The size of the weights on disk, or 0 if it is not known yet."""
    index = files.read_json("model.safetensors.index.json")
    shards = [files.folder / name for name in set(index.get("weight_map", {}).values())]
    shards = shards or list(files.folder.glob("*.safetensors"))
    if shards and all(path.exists() for path in shards):
        return sum(path.stat().st_size for path in shards)
    # A quantised model's index may give the size before quantising, as DeepSeek-V3's does.
    if "quantization_config" in files.read_json("config.json"):
        return 0
    return index.get("metadata", {}).get("total_size", 0)


def parameters(files: ModelFiles) -> float:
    """The number of the model's weights."""
    if (files.folder / "model.safetensors.index.json").exists():
        return stored_bytes(files) / _stored_width(files)
    return sum(map(_parameters_in, files.folder.glob("*.safetensors")))


def weight_bytes(files: ModelFiles, on_gpu: bool) -> float:
    """The size of the loaded weights. 0 for a `variant`, whose size on disk says little."""
    if files.config.variant:
        return 0
    # `auto` is float32 on a CPU, and the stored type on a GPU.
    width = _BYTES.get(files.config.dtype, None if on_gpu else 4)
    return parameters(files) * width if width else stored_bytes(files)


def vllm_bytes(files: ModelFiles) -> float:
    """The least memory with which vLLM starts, over all of the model's GPUs."""
    engine, weights = files.config.engine, weight_bytes(files, on_gpu=True)
    if files.config.dtype == "auto" and _stored_width(files) == 4:  # It would run in 16 bits.
        weights /= 2
    if engine.vllm.get("enable_expert_parallel"):
        weights /= engine.vllm.get("data_parallel_size", 1)
    return max(HEADROOM * weights, weights + kv_cache_bytes(files))


def check_vllm_share(files: ModelFiles, gpu_bytes: int) -> float:
    """The bytes that its `engine` gives one replica, once it is known that they are enough."""
    engine, needed = files.config.engine, vllm_bytes(files)
    gpus = engine.tensor_parallel * engine.vllm.get("pipeline_parallel_size", 1)
    if needed > (share := engine.gpu_memory * gpu_bytes * gpus):
        raise UserError(
            f"{files.config.name} needs at least {needed / 1e9:.1f} GB, with "
            f"{kv_cache_bytes(files) / 1e9:.1f} for one request's KV cache, and its "
            f"engine.gpu_memory gives it {share / 1e9:.1f}. Raise that or engine.tensor_parallel, "
            "lower engine.max_context, or put it behind a server."
        )
    return float(share)


def kv_cache_bytes(files: ModelFiles) -> int:
    """The least KV cache for one request of the whole context. With less, vLLM does not start."""
    config, shape = files.config, files.shape
    context = config.engine.max_context or shape("max_position_embeddings")
    heads, layers = shape("num_attention_heads"), shape("num_hidden_layers")
    if not (context and heads and layers):
        return 0
    # Layers with a sliding window or a fixed state keep little, and are left out.
    if kinds := shape("layer_types"):
        layers = kinds.count("full_attention")
    elif shape("sliding_window") and shape("use_sliding_window") is not False:
        context = min(context, shape("sliding_window"))
    if latent := shape("kv_lora_rank"):  # Latent attention keeps one short vector a token.
        width = latent + (shape("qk_rope_head_dim") or 0)
    else:
        head_size = shape("head_dim") or files.width // heads
        width = 2 * head_size * (shape("num_key_value_heads") or heads)
    is_quantised = config.variant.get("kv_cache_dtype", "auto") != "auto"
    return context * layers * width * (1 if is_quantised else _BYTES.get(config.dtype, 2))


def _stored_width(files: ModelFiles) -> int:
    """The bytes that one weight takes on disk."""
    return _BYTES.get(files.shape("dtype") or files.shape("torch_dtype"), 2)


def _parameters_in(path: Path) -> int:
    with path.open("rb") as file:
        try:
            # The file begins with the length of its JSON header.
            header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), 2**27)))
        except ValueError:
            raise UserError(f"{path} is damaged, or is not safetensors.") from None
    return sum(
        math.prod(tensor["shape"]) for key, tensor in header.items() if key != "__metadata__"
    )
