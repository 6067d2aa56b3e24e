"""Whether a model's layers can be steered, measured in the worker before anything is compiled."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.interventions.wire import Carried
from sotlab.engines.layers import hidden_of, vllm_stream
from sotlab.engines.steering import Steering
from sotlab.engines.vllm_engine.table import SteeringTable
from sotlab.errors import UserError

_REQUEST = "sotlab-dose"
_IDS = list(range(10, 17))
_PUSH = 30  # Times the stream's norm, so that what the next layer itself adds is lost in it.
_MOST_IN_FLOAT16 = 5000.0  # For a typical element.
_DOSE_ERROR = 0.1  # The faults are factors of two or more.


@dataclass(frozen=True)
class Survey:
    """Measures a loaded model's layers by running a few tokens through it."""

    layers: Sequence[Any]
    width: int
    device: torch.device
    run: Callable[[Tensor], object]
    """Runs the whole model eagerly on token ids, through whatever vLLM has wrapped it in."""

    def fingerprints(self, hooked: Sequence[int]) -> list[float]:
        """A number for each layer's output. Tensor-parallel ranks differ if they hold partial sums.

        Raises unless each returns the residual stream of every token, in a known form.
        """
        outputs = self._outputs(hooked, lambda output: _checked(output, self.width))
        for layer in hooked:
            if len(outputs[layer]) != 1:
                raise UserError(
                    f"Layer {layer} runs its hook {len(outputs[layer])} times in one step. "
                    "engine.vllm.cpu_offload_gb can cause this."
                )
        return [outputs[layer][0].abs().mean().item() for layer in hooked]

    def dose(self, table: SteeringTable, layer: int) -> float:
        """The share of a large vector that is in the stream one layer later. It should be 1."""
        later = min(layer + 1, len(self.layers) - 1)

        def stream(steering: Steering | None) -> Tensor:
            table.admit(_REQUEST, Carried(Intervention([steering])) if steering else None, _IDS)
            table.fill([_REQUEST], np.array([0]), np.array([len(_IDS)]), self._ids)
            return self._outputs([later], lambda output: vllm_stream(output).cpu().clone())[later][
                -1
            ]

        plain = stream(None)
        length = _PUSH * float(plain.norm(dim=1).median())
        if next(self.layers[layer].parameters()).dtype == torch.float16:
            length = min(length, _MOST_IN_FLOAT16 * self.width**0.5)
        # All of its elements are of one size, so none overflows before the others.
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), self.width)
        push = Steering(layer, signs / np.float32(self.width**0.5), length, tokens="all")
        arrived = (stream(push) - plain) @ torch.tensor(push.vector) / length
        stream(None)  # This leaves the buffers neutral for vLLM's warm-up.
        table.forget([_REQUEST])
        # Gemma 4 scales the whole stream at the end of each layer.
        layer_scale = float(getattr(self.layers[later], "layer_scalar", 1)) if later > layer else 1
        return float(arrived.median()) / layer_scale

    @property
    def _ids(self) -> Tensor:
        return torch.tensor(_IDS, device=self.device)

    @torch.inference_mode()
    def _outputs(self, layers: Sequence[int], keep: Callable[[Any], Tensor]) -> dict[int, Any]:
        """What `keep` makes of each layer's output in one run, once for each call of its hook."""
        outputs = defaultdict(list)

        def hook(layer: int, _module: Any, _inputs: Any, output: Any) -> None:
            outputs[layer].append(keep(output))

        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(self.layers[layer].register_forward_hook(partial(hook, layer)))
            self.run(self._ids)
        return outputs


def obstacle(reports: Sequence[dict[str, Any]], layers: Sequence[int]) -> str | None:
    """Why steering would be wrong, from every rank's report. None if it is sound."""
    for report in reports:
        if report["obstacle"]:
            return report["obstacle"]
    for place, layer in enumerate(layers):
        prints = [report["fingerprints"][place] for report in reports]
        if not np.allclose(prints, prints[0], rtol=1e-4, atol=0):
            return (
                f"At layer {layer} each tensor-parallel rank holds only a part of the stream. "
                "Set engine.tensor_parallel to 1."
            )
        for dose in (report["doses"][place] for report in reports):
            if not abs(dose - 1) <= _DOSE_ERROR:
                return f"Steering at layer {layer} arrives at {dose:.2f} times its dose."
    return None


def _checked(output: Any, width: int) -> Tensor:
    """A layer's hidden states, once its output is known to be one residual stream."""
    parts = output if isinstance(output, tuple) else (output, None)
    shapes = [list(part.shape) if isinstance(part, Tensor) else part for part in parts]
    whole = [len(_IDS), width]
    if shapes not in ([whole, whole], [whole, None], [[1, *whole], None]):
        raise UserError(
            f"For {len(_IDS)} tokens a layer returns {shapes!s:.80}, which is not one residual "
            f"stream of width {width}."
        )
    return hidden_of(output).float().clone()
