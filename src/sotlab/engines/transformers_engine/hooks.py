"""Forward hooks that steer and probe each row of a batch in its own way."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sotlab.engines.interventions.hook import Pool, operate
from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.interventions.operations import joined
from sotlab.engines.layers import decoder_layers, hidden_of, with_hidden
from sotlab.errors import UserError


class BatchHooks:
    def __init__(self, model: Any, interventions: Sequence[Intervention | None]) -> None:
        present = {row: own for row, own in enumerate(interventions) if own}
        self._layers = decoder_layers(model) if present else None
        self._pools: dict[int, Pool] = {}
        self._rows: dict[int, Tensor] = {}  # Of the pool: [batch, 1, operations].
        for layer in {layer for own in present.values() for layer in own.layers}:
            parts = {n: own.operations[layer] for n, own in present.items() if layer in own.layers}
            rows = torch.zeros(len(interventions), 1, max(map(len, parts.values()))).long()
            size = 1
            for row, part in parts.items():
                rows[row, 0, : len(part)] = size + torch.arange(len(part))
                size += len(part)
            every = joined(list(parts.values()))
            pool = Pool(size, every.reads.shape[1], torch.device("cpu"))
            self._pools[layer] = pool.put(torch.arange(1, size), every, torch.from_numpy)
            self._rows[layer] = rows

    @contextmanager
    def applied(self, members: Sequence[int], opened: Tensor) -> Iterator[dict[int, Tensor]]:
        """For one forward pass of the rows `members`, with the open gates [members, tokens].

        Yields a dict that receives each layer's readings, [members, tokens, operations].
        """
        readings: dict[int, Tensor] = {}

        def hook(layer: int, _module: Any, _inputs: Any, output: Any) -> Any:
            hidden = hidden_of(output)
            if hidden.shape[:-1] != opened.shape:
                raise UserError(
                    f"Layer {layer} returns {list(hidden.shape)}, which is not one residual "
                    "stream, so this model cannot be steered or probed."
                )
            pool, rows = self._pools[layer].to(hidden.device), self._rows[layer][list(members)]
            shift, readings[layer] = operate(
                hidden.float(), pool, rows.to(hidden.device), opened.to(hidden.device)
            )
            return with_hidden(output, (hidden + shift).to(hidden.dtype))

        with ExitStack() as hooks:
            for layer in self._pools:
                assert self._layers
                hooks.enter_context(self._layers[layer].register_forward_hook(partial(hook, layer)))
            yield readings
