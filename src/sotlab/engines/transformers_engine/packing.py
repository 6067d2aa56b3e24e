"""A model's linear layers, with their weights in the form that an x86 CPU multiplies fastest.

A plain `torch.nn.Linear` rearranges its weights for every product, which for a few tokens takes
longer than the arithmetic. Packed layers give no gradients.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

Product = Callable[[Tensor], Tensor]
"""A linear layer without its bias: [..., inputs] to [..., outputs], in float32."""

ROWS_AT_ONCE = 256
"""The rows of a weight that are converted at a time, so that they stay in the CPU's cache."""

# Only these are packed, since a model may read the weights of another, such as a router.
_PROJECTIONS = {
    *("q_proj", "k_proj", "v_proj", "qkv_proj", "query_key_value", "o_proj", "out_proj", "dense"),
    *("gate_proj", "up_proj", "gate_up_proj", "down_proj", "fc1", "fc2"),
    *("dense_h_to_4h", "dense_4h_to_h", "lm_head", "embed_out"),
}
_SAME_INPUT = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}
_MOST_THREADS = 4  # Each holds a few copies of one weight.


def why_unpackable() -> str | None:
    """Why this machine cannot run packed layers, or None if it can."""
    capability = torch.backends.cpu.get_cpu_capability()
    if capability not in ("AVX2", "AVX512"):
        return f"it needs an x86 processor with AVX2, and torch finds {capability}"
    if not {"fbgemm", "onednn"} <= set(torch.backends.quantized.supported_engines):
        return f"torch {torch.__version__} was built without fbgemm or oneDNN"
    return None


def projections(model: nn.Module) -> list[nn.Linear]:
    """The layers that can be packed."""
    return [
        module
        for name, module in model.named_modules()
        if type(module) is nn.Linear and name.rpartition(".")[2] in _PROJECTIONS
    ]


def sharing_inputs(model: nn.Module) -> list[list[nn.Linear]]:
    """Every projection, in a group with the siblings that read what it reads."""
    groups = defaultdict(list)
    packable = set(projections(model))
    for name, module in model.named_modules():
        parent, _, role = name.rpartition(".")
        if module in packable:
            groups[parent, _SAME_INPUT.get(role, role), module.in_features].append(module)
    return list(groups.values())


def use_product(linears: list[nn.Linear], product: Product) -> None:
    """Make the layers run `product`, and let go of their weights.

    Each keeps its shape, filled with NaN, so that any use of a value shows at once.
    """
    joint = _JointProduct(product, [linear.out_features for linear in linears])
    for index, linear in enumerate(linears):
        linear.weight = nn.Parameter(torch.tensor(torch.nan).expand_as(linear.weight), False)
        linear.forward = partial(joint.part, index, linear.bias)  # type: ignore[method-assign]


class _JointProduct:
    """One product for several layers. The first to be called leaves the others their parts."""

    def __init__(self, product: Product, widths: list[int]) -> None:
        self._product, self._widths = product, widths
        self._left: dict[int, tuple[Tensor, Tensor]] = {}  # Each part, with its inputs.

    def part(self, index: int, bias: Tensor | None, inputs: Tensor) -> Tensor:
        seen, outputs = self._left.pop(index, (None, inputs))
        if seen is not inputs:  # No sibling has multiplied these very inputs.
            outputs = self._product(inputs)
            if len(self._widths) > 1:
                parts = enumerate(outputs.split_with_sizes(self._widths, -1))
                self._left = {number: (inputs, part) for number, part in parts}
                outputs = self._left.pop(index)[1]
        return outputs if bias is None else outputs + bias


@contextmanager
def packing_with_fbgemm() -> Iterator[None]:
    """Have torch pack weights for fbgemm, whichever engine it would choose."""
    engine, torch.backends.quantized.engine = torch.backends.quantized.engine, "fbgemm"
    try:
        yield
    finally:
        torch.backends.quantized.engine = engine


def pack_float32(model: nn.Module, after_each: Callable[[], None] = lambda: None) -> None:
    """Pack the model's projections in place, one at a time. The results agree, to rounding."""

    def pack(linear: nn.Linear) -> None:
        use_product([linear], _product(linear.weight))
        after_each()

    threads = min(_MOST_THREADS, torch.get_num_threads())  # fbgemm packs on one.
    with packing_with_fbgemm(), ThreadPoolExecutor(threads) as pool:
        list(pool.map(pack, projections(model)))


def _product(weight: Tensor) -> Product:
    """The packed product. Weights saved in 16 bits stay in 16, which halves what it reads."""
    # A power of two moves bfloat16's exponents into float16's range, and changes no digit.
    scale = 2.0 ** (15 - math.frexp(max(map(abs, map(float, weight.aminmax()))))[1])
    if all(_fits_float16(rows * scale) for rows in weight.split(ROWS_AT_ONCE)):
        halves = torch.ops.quantized.linear_prepack_fp16(weight * scale, None)
        multiply = torch.ops.quantized.linear_dynamic_fp16.default.op
        return lambda inputs: multiply(inputs, halves).div_(scale)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 16)
    return lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs, packed, None, "none", [], "")


def _fits_float16(weight: Tensor) -> bool:
    """Whether float16 loses nothing of scaled weights.

    The largest is near 2^15, so the error allowed is far below float32's rounding.
    """
    return bool((weight.half().float() - weight).abs().max() <= 2**-25)
