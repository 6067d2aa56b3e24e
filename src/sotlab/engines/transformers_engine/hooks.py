"""Forward hooks that steer and probe each row of a batch in its own way."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sotlab.engines.interventions.hook import Pool, operate, sense
from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.interventions.operations import Operations, joined
from sotlab.engines.layers import decoder_layers, hidden_of, with_hidden
from sotlab.errors import UserError


@dataclass
class Pass:
    """What the hooks find out in one forward pass. It fills as the layers run."""

    opened: Tensor
    """[rows, tokens]: the open gates, less those that a probe has shut. Nonzero is steered."""
    readings: dict[int, Tensor] = field(default_factory=dict)
    """At each hooked layer, [rows, tokens, operations]."""


class BatchHooks:
    """The interventions of a batch, one for each row, ready to be put on a transformers model."""

    def __init__(self, model: Any, interventions: Sequence[Intervention | None]) -> None:
        by_layer: dict[int, dict[int, Operations]] = defaultdict(dict)
        for row, intervention in enumerate(interventions):
            if intervention:
                for layer, operations in intervention.operations.items():
                    by_layer[layer][row] = operations
        self._layers = decoder_layers(model) if by_layer else None
        self._pools: dict[int, Pool] = {}
        self._rows: dict[int, Tensor] = {}  # Rows of the pool, as [batch, 1, operations].
        for layer, by_row in sorted(by_layer.items()):
            rows = torch.zeros(len(interventions), 1, max(map(len, by_row.values()))).long()
            size = 1  # Row 0 of a pool changes nothing, and pads the shorter lists.
            for row, operations in by_row.items():
                rows[row, 0, : len(operations)] = size + torch.arange(len(operations))
                size += len(operations)
            stacked = joined(list(by_row.values()))
            pool = Pool(size, stacked.reads.shape[1], torch.device("cpu"))
            self._pools[layer] = pool.put(torch.arange(1, size), stacked, torch.from_numpy)
            self._rows[layer] = rows
        self._only_read = {layer for layer, pool in self._pools.items() if not pool.writes.any()}

    @contextmanager
    def applied(self, members: Sequence[int], opened: Tensor) -> Iterator[Pass]:
        """Hook one forward pass of the rows `members`, whose open gates are [members, tokens].

        Gradients flow through it. With gradient checkpointing, run the backward pass inside too.
        """
        forward = Pass(opened)
        # The gates that each hooked layer is handed. They are kept apart, since checkpointing
        # runs the layers again from the last to the first.
        handed = [opened]
        places = torch.tensor(list(members))

        def hook(place: int, layer: int, _module: Any, _inputs: Any, output: Any) -> Any:
            hidden = hidden_of(output)
            if hidden.shape[:-1] != opened.shape:
                raise UserError(
                    f"Layer {layer} returns {list(hidden.shape)}, which is not one residual "
                    "stream, so this model cannot be steered or probed."
                )
            pool, device = self._pools[layer], hidden.device
            if pool.reads.device != device:
                pool.to(device)
            rows, gates = self._rows[layer][places].to(device), handed[place].to(device)
            if layer in self._only_read:
                readings, still_open = sense(hidden.float(), pool, rows, gates)
            else:
                shift, readings, still_open = operate(hidden.float(), pool, rows, gates)
                output = with_hidden(output, (hidden + shift).to(hidden.dtype))
            handed[place + 1 : place + 2] = [still_open]
            forward.readings[layer], forward.opened = readings, handed[-1]
            return output

        with ExitStack() as hooks:
            for place, layer in enumerate(self._pools):
                assert self._layers
                module = self._layers[layer]
                hooks.enter_context(module.register_forward_hook(partial(hook, place, layer)))
            yield forward
