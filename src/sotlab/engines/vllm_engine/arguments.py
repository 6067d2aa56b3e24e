"""A model's settings as vLLM's engine arguments. Shared by the engine and the server."""

import logging
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sotlab.engines.chat import Chat
from sotlab.engines.files import ModelFiles, file_digest
from sotlab.engines.vllm_engine.owner import name_owner
from sotlab.errors import UserError
from sotlab.runs.hashing import digest

log = logging.getLogger(__name__)

TESTED_VERSION, _ACCEPTED = "0.32.", ("0.32.", "0.33.", "0.34.", "0.35.", "0.36.")
INSTALL_TESTED = "pip install 'vllm>=0.32,<0.33'"


def import_vllm() -> Any:
    """Import vLLM, with the environment that it reads on import."""
    if find_spec("vllm") is None:
        raise UserError(f"vLLM is not installed. Run: {INSTALL_TESTED}")
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    # A child that is forked after torch has run can hang.
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    # Warm-up would compile it, which needs nvcc and ninja. Seeded requests never use it.
    os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")
    # Attention in float32 runs on Triton, whose matrix products are otherwise TF32.
    os.environ.setdefault("TRITON_F32_DEFAULT", "ieee")
    import vllm

    _warn_if_untested(vllm.__version__)
    return vllm


@cache
def _warn_if_untested(version: str) -> None:
    if not version.startswith(TESTED_VERSION):
        message = "sotlab is tested with vLLM %sx, and %s is installed. If it fails, run: %s"
        log.warning(message, TESTED_VERSION, version, INSTALL_TESTED)


@contextmanager
def timed_start(name: str) -> Iterator[None]:
    """Log how long an engine takes to start, which can be most of a short stage."""
    started = time.monotonic()
    yield
    log.info("vLLM took %.0f s to start %s", time.monotonic() - started, name)


def engine_arguments(
    files: ModelFiles, chat: Chat, layers: Sequence[int], scratch: Path
) -> dict[str, Any]:
    """The arguments with which vLLM runs this model, with hooks on `layers`.

    `scratch` receives the checked tokenizer, since vLLM's loading can pick a wrong one.
    """
    import_vllm()
    from vllm.config import StructuredOutputsConfig
    from vllm.platforms import current_platform

    config, engine = files.config, files.config.engine
    if config.dtype == "int8":
        raise UserError(
            f"{config.name}: dtype int8 is for the transformers engine on a CPU. On vLLM, leave "
            "dtype out, and set variant.quantization if the model must be smaller."
        )
    chat.tokenizer.save_pretrained(scratch)
    shutil.copyfile(files.folder / "config.json", scratch / "config.json")
    arguments: dict[Any, Any] = {
        "model": str(files.with_weights()),
        "tokenizer": str(scratch),
        "served_model_name": [config.name],
        "dtype": "float32"
        if config.dtype == "auto" and current_platform.is_cpu()
        else config.dtype,
        "load_format": "safetensors",
        "trust_remote_code": config.trust_remote_code,
        "tensor_parallel_size": engine.tensor_parallel,
        "gpu_memory_utilization": engine.gpu_memory,
        "enforce_eager": engine.eager,
        "generation_config": "vllm",  # Not the model's, whose sampling settings would apply.
        "enable_prefix_caching": True,
        "structured_outputs_config": StructuredOutputsConfig(
            backend="guidance", disable_any_whitespace=True
        ),
        **({"max_model_len": engine.max_context} if engine.max_context else {}),
        **config.variant,
        **engine.vllm,
    }
    if current_platform.is_cpu():
        # Left to itself, the CPU build claims nearly all of the machine's memory.
        arguments.setdefault("kv_cache_memory_bytes", 2**31)
    name_owner()
    return arguments | hook_arguments(files, layers)


def hook_arguments(files: ModelFiles, layers: Sequence[int]) -> dict[str, Any]:
    """The arguments that give vLLM the steering worker, with hooks on `layers`."""
    arguments: dict[str, Any] = {"worker_cls": f"{__package__}.worker.SteeringWorker"}
    if layers:
        check_steerable(files, layers, import_vllm().__version__)
        # This keys vLLM's compile cache, which would otherwise serve a graph without the hook.
        here = Path(__file__).parent
        traced = "table.py ../layers.py ../interventions/hook.py ../interventions/operations.py"
        hook = digest([file_digest(here / name) for name in traced.split()])
        arguments["additional_config"] = {"sotlab": {"layers": list(layers), "hook": hook}}
    return arguments


def check_steerable(files: ModelFiles, layers: Sequence[int], version: str) -> None:
    """Refuse layers that the model lacks, and a vLLM whose private interfaces are unknown."""
    if not version.startswith(_ACCEPTED):
        raise UserError(
            f"Steering needs vLLM {_ACCEPTED[0]}x to {_ACCEPTED[-1]}x, and {version} is "
            f"installed. Run: {INSTALL_TESTED}"
        )
    if max(layers) >= (count := files.depth):
        raise UserError(f"Cannot steer layer {max(layers)}: the model has 0 to {count - 1}.")


def check_layout(config: Any) -> None:
    """Refuse the features of a resolved `VllmConfig` that split or reorder a step's tokens."""
    parallel = config.parallel_config
    features = {
        "speculative decoding": config.speculative_config is not None,
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "context parallelism": parallel.prefill_context_parallel_size > 1,
        "micro-batching": parallel.use_ubatching,
        "expert, tensor and data parallelism together": parallel.use_sequence_parallel_moe,
        "a monokernel": getattr(config.kernel_config, "monokernel", None),
    }
    for feature, is_used in features.items():
        if is_used:
            raise UserError(f"Steering does not support {feature}. Turn it off in engine.vllm.")
    model = config.model_config
    is_deepseek = getattr(model.hf_text_config, "kv_lora_rank", None)
    scale = getattr(model.hf_text_config, "routed_scaling_factor", None) or 1
    if is_deepseek and scale != 1 and str(model.dtype) == "torch.float16":
        raise UserError(
            f"In float16, vLLM divides this model's stream by {scale:g}, so doses and readings "
            "would be wrong. Set dtype to bfloat16."
        )
