"""Linear layers in 8-bit integers, with a scale for each output and for each token.

A few input channels are far larger than the rest, above all at a text's first token, and would
set a token's scale. Two changes that leave a product as it was tame them: part of each channel's
size moves into the weights (SmoothQuant, Xiao et al. 2023), and inputs and weights are rotated
alike (QuaRot, Ashkboos et al. 2024). A token's result does not depend on the rest of its batch.
"""

import ctypes
import math
import mmap
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from sotlab.engines.transformers_engine.packing import (
    ROWS_AT_ONCE,
    Product,
    packing_with_fbgemm,
    projections,
    sharing_inputs,
    use_product,
)

_WEIGHT_LEVELS = 127
_INPUT_LEVELS = 63  # Seven bits: with eight, AVX2's sums of two products overflow.
_INPUT_ZERO = _INPUT_LEVELS + 1
_PLAIN_FLOAT32_OUTPUT = (1.0, 0, torch.float32, "none", (), "")
_WIDEST_ROTATION = 128
_QUIET_CHANNEL = 0.2  # Of the median channel's power. One that the sample left idle may yet fire.
_TINY = 1e-30
# It only shows which channels are large, so its subject matters little.
_SAMPLE = (
    "A farmer has 17 sheep, and all but 9 run away. How many are left?\n"
    "That is not 17 - 9 = 8: nine stay, so the answer is $\\boxed{9}$.\n\n"
    "def count(x):\n    return len(x)\n\n"
    "The river rose through the night, and by morning the old bridge was gone."
)


def quantisable_share(model: Any) -> float:
    """The share of the decoder's weights that int8 can hold, leaving out embeddings."""
    decoder = model.get_decoder()
    tables = [module.weight for module in decoder.modules() if isinstance(module, nn.Embedding)]
    total = sum(weight.numel() for weight in decoder.parameters()) - sum(map(Tensor.numel, tables))
    return sum(linear.weight.numel() for linear in projections(decoder)) / total


@torch.no_grad()
def quantise(model: Any, tokenizer: Any) -> None:
    """Quantise in place, each layer as a sample text reaches it. All else becomes float32."""
    unreached = {linear: group for group in sharing_inputs(model) for linear in group}
    # A tied weight has two owners, and must outlive the layer that is converted.
    owners = Counter(
        weight.data_ptr() for _, weight in model.named_parameters(remove_duplicate=False)
    )

    def convert_and_run(linear: nn.Linear, inputs: Tensor) -> Tensor:
        group = unreached[linear]
        weights = [sibling.weight for sibling in group]
        use_product(group, _product(weights, inputs.flatten(0, -2)))
        for sibling, weight in zip(group, weights, strict=True):
            del unreached[sibling]
            if owners[weight.data_ptr()] == 1:
                _discard(weight)
        return linear.forward(inputs)

    # Weights that will become integers stay as stored till then, so float32 is never held whole.
    waiting = {id(linear.weight) for linear in unreached} - {
        id(model.get_input_embeddings().weight)
    }
    for parameter in model.parameters():
        if id(parameter) not in waiting:
            parameter.data = parameter.data.float()
    for linear in unreached:
        linear.forward = partial(convert_and_run, linear)  # type: ignore[method-assign]
    with packing_with_fbgemm(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*quantize.* deprecated")
        model(torch.tensor([tokenizer.encode(_SAMPLE)]), use_cache=False)
    for linear in unreached:  # Text reaches no vision tower.
        del linear.forward
    model.float()


def _product(weights: Sequence[Tensor], sample: Tensor) -> Product:
    """One int8 product for the weights, with their outputs side by side."""
    blocks = [rows for weight in weights for rows in weight.split(ROWS_AT_ONCE)]
    rotation = _hadamard(math.gcd(sample.shape[1], _WIDEST_ROTATION))
    balance, heights = _balance(blocks, sample), [len(rows) for rows in blocks]
    levels, steps = torch.empty(sum(heights), len(balance), dtype=torch.int8), []
    for rows, into in zip(blocks, levels.split(heights), strict=True):
        rotated, largest = _rotated(rows * balance, rotation)
        step = largest.clamp_(min=_TINY) / _WEIGHT_LEVELS
        into.copy_(rotated.div_(step).round_())
        steps.append(step[:, 0])
    kernel = _with_onednn if torch.cpu._is_vnni_supported() else _with_fbgemm
    multiply = kernel(levels, torch.cat(steps))

    def product(inputs: Tensor) -> Tensor:
        rotated, largest = _rotated(inputs / balance, rotation)
        # Each token is scaled to between -1 and 1, and its result is scaled back.
        return multiply(rotated.div_(largest)).mul_(largest)

    return product


def _with_fbgemm(levels: Tensor, steps: Tensor) -> Product:
    """The product with integer `levels` and each row's step, for inputs between -1 and 1."""
    zeros = torch.zeros(len(levels), dtype=torch.long)
    quantised = torch._make_per_channel_quantized_tensor(levels, steps.double(), zeros, 0)
    packed = torch.ops.quantized.linear_prepack(quantised, None)
    multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default.op
    return lambda inputs: multiply(inputs, 1 / _INPUT_LEVELS, _INPUT_ZERO, packed)


def _with_onednn(levels: Tensor, steps: Tensor) -> Product:
    """The same product. It is the faster with AVX-512 VNNI, and far the slower without."""
    packed = torch.ops.onednn.qlinear_prepack(levels, [16, levels.shape[1]])
    weights = (packed, steps, torch.zeros(len(levels), dtype=torch.long), None)
    multiply = torch.ops.onednn.qlinear_pointwise.default.op

    def product(inputs: Tensor) -> Tensor:
        # The cast truncates, so the half makes it round.
        rounded = inputs.mul_(_INPUT_LEVELS).add_(_INPUT_ZERO + 0.5).to(torch.uint8)
        return multiply(rounded, 1 / _INPUT_LEVELS, _INPUT_ZERO, *weights, *_PLAIN_FLOAT32_OUTPUT)

    return product


def _balance(blocks: Sequence[Tensor], sample: Tensor) -> Tensor:
    """For each input channel, what divides it and multiplies its weights, to even them out."""
    of_weights = torch.stack([rows.float().square().sum(0) for rows in blocks]).sum(0)
    return (_floored(sample.square().mean(0)) / _floored(of_weights)) ** 0.25


def _floored(power: Tensor) -> Tensor:
    """Each channel's power, raised so that no quiet one gets an extreme balance."""
    return power + _QUIET_CHANNEL * power.median() + 1e-12


def _rotated(rows: Tensor, rotation: Tensor) -> tuple[Tensor, Tensor]:
    """The rows, and the largest magnitude in each, [..., 1]."""
    rotated = torch.mm(rows.reshape(-1, rotation.shape[0]), rotation).view_as(rows)
    return rotated, rotated.abs().amax(-1, keepdim=True)


@cache
def _hadamard(size: int) -> Tensor:
    """An orthogonal matrix that spreads each channel evenly over `size` of them."""
    from scipy.linalg import hadamard

    return torch.tensor(hadamard(size) / size**0.5, dtype=torch.float32)


def _discard(weight: Tensor) -> None:
    """Give back a weight's pages, which its mapped file would keep until the last is let go."""
    first = weight.data_ptr() + -weight.data_ptr() % mmap.PAGESIZE
    size = (weight.data_ptr() + weight.nbytes - first) // mmap.PAGESIZE * mmap.PAGESIZE
    if sys.platform == "linux" and weight.is_contiguous() and size > 0:
        address, length = ctypes.c_void_p(first), ctypes.c_size_t(size)
        ctypes.CDLL(None).madvise(address, length, mmap.MADV_DONTNEED)
