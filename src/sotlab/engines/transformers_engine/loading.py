"""A transformers model in and out of memory."""

import ctypes
import gc
import sys
from typing import Any

import torch
from safetensors import SafetensorError

from sotlab.engines.files import ModelFiles
from sotlab.errors import EngineError, UserError, is_out_of_memory


def load_model(files: ModelFiles, dtype: str | None = None, *, placed: bool = True) -> Any:
    """The model in evaluation mode. It is `placed` on any GPUs, unless a trainer will do that."""
    from transformers import AutoModelForCausalLM
    from transformers.utils import logging

    logging.disable_progress_bar()
    on_gpu = torch.cuda.is_available()
    dtype = dtype or files.config.dtype
    try:
        model, report = AutoModelForCausalLM.from_pretrained(
            files.with_weights(),
            dtype="float32" if dtype == "auto" and not on_gpu else dtype,
            device_map="auto" if on_gpu and placed else None,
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
            f"{files.config.name} does not fit in memory. Set its dtype to bfloat16, ask for more "
            "memory, or put it behind a server."
        ) from None
    if missing := sorted(report["missing_keys"]):
        # transformers would fill them with random numbers and carry on.
        raise UserError(f"{files.config.name} lacks {len(missing)} weights, such as {missing[0]}.")
    return model.eval()


def decoder_layers(model: Any) -> Any:
    layers = getattr(model.get_decoder(), "layers", None)
    if layers is None:
        raise UserError(f"{type(model).__name__} has no list of decoder layers to steer.")
    return layers


def free_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch._C._cuda_clearCublasWorkspaces()  # 32 MiB for each thread, on Hopper.
        torch.cuda.empty_cache()
    trim_heap()


def trim_heap() -> None:
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)  # glibc keeps freed pages until it is asked for them.
