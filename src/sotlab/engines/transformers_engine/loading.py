"""A transformers model in and out of memory."""

import ctypes
import gc
import sys
from typing import Any

import torch
from safetensors import SafetensorError

from sotlab.engines.config import ModelConfig
from sotlab.engines.files import ModelFiles
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.engines.transformers_engine.int8 import quantisable_share, quantise
from sotlab.engines.transformers_engine.packing import pack_float32, why_unpackable
from sotlab.errors import EngineError, UserError, is_out_of_memory

_LEAST_IN_INT8 = 0.9


def load_for_inference(files: ModelFiles) -> Any:
    """The model in the fastest form for its dtype and device. It gives no gradients."""
    config = files.config
    if config.dtype == "int8":
        return _in_int8(files)
    model = load_model(files).requires_grad_(False)
    if device_of(config) == "cpu" and model.dtype == torch.float32 and not why_unpackable():
        pack_float32(model, after_each=trim_heap)  # Or the old weights stay beside the new.
    return model


def _in_int8(files: ModelFiles) -> Any:
    name = files.config.name
    if reason := why_unpackable():
        raise UserError(f"{name} cannot run in int8 here: {reason}. Leave dtype out, for float32.")
    model = _load(files, "auto", None).requires_grad_(False)
    if (share := quantisable_share(model)) < _LEAST_IN_INT8:
        raise UserError(
            f"{name} cannot run in int8: only {share:.0%} of its layers' weights are in plain "
            "linear layers. Leave dtype out, for float32."
        )
    quantise(model, load_tokenizer(files))
    trim_heap()
    return model


def device_of(config: ModelConfig) -> str:
    """Where transformers runs the model: cpu, cuda or mps."""
    device = "cpu" if config.dtype == "int8" else config.engine.device
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if not getattr(torch, device).is_available():
        raise UserError(f"engine.device is {device}, and torch finds no such device here.")
    return device


def load_model(files: ModelFiles, dtype: str | None = None, *, placed: bool = True) -> Any:
    """The model in evaluation mode. It is `placed` on any GPUs, unless a trainer will do that."""
    device, dtype = device_of(files.config), dtype or files.config.dtype
    device_map = {"cuda": "auto", "mps": "mps"}.get(device) if placed else None
    return _load(files, "float32" if dtype == "auto" and device != "cuda" else dtype, device_map)


def _load(files: ModelFiles, dtype: str, device_map: str | None) -> Any:
    from transformers import AutoModelForCausalLM
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        model, report = AutoModelForCausalLM.from_pretrained(
            files.with_weights(),
            dtype=dtype,
            device_map=device_map,
            use_safetensors=True,
            trust_remote_code=files.config.trust_remote_code,
            output_loading_info=True,
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(f"The model {files.config.name} does not load: {error}") from None
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise EngineError(
            f"{files.config.name} does not fit in memory. Set its dtype to int8 on a CPU or "
            "bfloat16 on a GPU, ask for more memory, or put it behind a server."
        ) from None
    if missing := sorted(report["missing_keys"]):
        # transformers would fill them with random numbers and carry on.
        raise UserError(f"{files.config.name} lacks {len(missing)} weights, such as {missing[0]}.")
    return model.eval()


def free_memory() -> None:
    """Give the system and the GPU back whatever is no longer referred to."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch._C._cuda_clearCublasWorkspaces()  # 32 MiB for each thread, on Hopper.
        torch.cuda.empty_cache()
    if torch.mps.is_available():
        torch.mps.empty_cache()
    trim_heap()


def trim_heap() -> None:
    """Give freed pages back to the system."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)  # glibc keeps freed pages until it is asked for them.


def release_helper_threads() -> None:
    """Ends the idle OpenMP threads that torch keeps for the calling thread.

    With more of them than cores, OpenMP sleeps between operations, and decoding is a third slower.
    """
    if sys.platform == "linux" and hasattr(process := ctypes.CDLL(None), "omp_pause_resource_all"):
        process.omp_pause_resource_all(1)  # omp_pause_soft
