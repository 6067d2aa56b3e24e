"""How much memory a trainer takes, and how many tokens fit in one of RL's passes."""

from typing import Any

from sotlab.engines.files import ModelFiles
from sotlab.engines.memory import parameters
from sotlab.training.config import Hardware, RlConfig, SftConfig

_FLOAT32, _BFLOAT16 = 4, 2
# Smaller passes leave the processor idle, and larger ones are no faster.
_PASS_TOKENS_ON_GPU, _PASS_TOKENS_ON_CPU = (2048, 16_384), (512, 4096)
_HEAD_BYTES = 2**31  # For the tiles of logits, on a GPU.
_USABLE_SHARE = 0.8  # Of what is free. The allocator wastes some.
_CPU_ACTIVATION_BYTES = 2**30


def ram_bytes(files: ModelFiles, training: RlConfig | SftConfig, hardware: Hardware) -> float:
    """The least RAM on one machine, for the copies of the weights that it holds at one time."""
    if training.lora:  # The main process merges each checkpoint's adapter into the base.
        copies = 1
    else:  # Every process loads all weights before it moves or shards them.
        copies = hardware.processes // hardware.machines
        if hardware.fsdp:  # The main process gathers Adam's two moments to save them.
            copies = max(copies, 2)
    return copies * _FLOAT32 * parameters(files)


def activation_bytes(files: ModelFiles, on_gpu: bool) -> float:
    """What the backward pass keeps of one token, over all layers, if none is recomputed."""
    width = files.width
    inner = files.shape("intermediate_size") or 4 * width
    if experts := files.shape("num_experts_per_tok"):
        inner = experts * (files.shape("moe_intermediate_size") or inner)
    # The MLP keeps four tensors of its inner width. Norms and attention keep about ten of the
    # stream's, most of them in float32.
    return files.depth * (4 * inner * (_BFLOAT16 if on_gpu else _FLOAT32) + 10 * width * _FLOAT32)


def least_pass_bytes(files: ModelFiles, longest: int) -> float:
    """What RL needs on a GPU beside weights, gradients and optimiser, if it recomputes every layer.

    `longest` is the most tokens in a prompt and its reply.
    """
    width = files.width
    inputs, one_layer = files.depth * width * _FLOAT32, activation_bytes(files, True) / files.depth
    # A layer's gradients take about as much again as its activations.
    return _HEAD_BYTES + max(longest, _PASS_TOKENS_ON_GPU[0]) * (inputs + 2 * one_layer)


def pass_tokens(files: ModelFiles, hardware: Hardware, model: Any) -> tuple[float, int]:
    """The number of tokens whose activations fit in memory now, and the most in one pass."""
    if tokens := hardware.micro_batch_tokens:
        return tokens, tokens
    on_gpu = model.device.type == "cuda"
    room = _room_on_gpu(model) if on_gpu else max(_CPU_ACTIVATION_BYTES, 4 * parameters(files))
    fitting = room / activation_bytes(files, on_gpu)
    least, most = _PASS_TOKENS_ON_GPU if on_gpu else _PASS_TOKENS_ON_CPU
    return fitting, int(min(max(fitting, least), most))


def reading_tokens(most_tokens: int) -> int:
    """The most tokens in a pass with no gradient, given the most in one with."""
    return 2 * most_tokens


def _room_on_gpu(model: Any) -> float:
    """The free bytes before a backward pass, less what it will need for other things."""
    import torch

    free = torch.cuda.mem_get_info()[0]
    free += torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    # Each weight that learns gets a gradient, and autocast keeps a 16-bit copy of it.
    learning = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    return max(0, _USABLE_SHARE * (free - (_FLOAT32 + _BFLOAT16) * learning - _HEAD_BYTES))
