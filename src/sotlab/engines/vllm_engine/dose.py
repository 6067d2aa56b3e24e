"""How much of a steering vector arrives in the residual stream, measured in the worker."""

from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from sotlab.engines.steering import Steering
from sotlab.engines.vllm_engine.table import SteeringTable

_REQUEST = "sotlab-dose"


@torch.no_grad()
def arrived_dose(
    table: SteeringTable, index: int, layer: Any, width: int, dtype: torch.dtype
) -> float:
    """The change in the layer's output over the vector that was added. It should be 1.

    The layer runs eagerly on one token, through whatever vLLM has wrapped it in.
    """
    device = layer.steer_slots.device

    def stream(steering: Steering | None) -> torch.Tensor:
        table.admit(_REQUEST, steering, prompt_length=0)
        table.fill([_REQUEST], computed=np.array([0]), counts=np.array([1]))
        position = torch.zeros(1, dtype=torch.long, device=device)
        hidden, residual = layer(position, torch.zeros(1, width, dtype=dtype, device=device), None)
        return hidden.float() + residual

    # There is no KV cache yet, so attention is left out.
    with patch.object(layer.self_attn, "forward", lambda positions, hidden_states: hidden_states):
        steered, plain = stream(Steering(index, np.ones(width, np.float32))), stream(None)
    table.forget([_REQUEST])
    return float((steered - plain).mean())
