"""Buffers of activations to train SAEs on. One forward pass fills the buffer of every hook."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from sotlab.features.batches import Batch
from sotlab.features.hooks import sink_norm
from sotlab.features.readers import HookReader
from sotlab.runs.progress import progress


@dataclass(frozen=True)
class Process:
    """One of the processes that share the work. With several, accelerate has connected them."""

    index: int = 0
    count: int = 1

    def gather(self, rows: Tensor) -> list[Tensor]:
        """The rows of every process, in the order of the processes."""
        if self.count == 1:
            return [rows]
        from accelerate.utils import gather, pad_across_processes

        lengths = gather(torch.tensor([len(rows)], device=rows.device)).tolist()
        padded = gather(pad_across_processes(rows)).tensor_split(self.count)
        return [part[:length] for part, length in zip(padded, lengths, strict=True)]


def read_buffers(
    reader: HookReader,
    batches: Sequence[Batch],
    hooks: Sequence[str],
    kept: Sequence[str],
    process: Process,
) -> dict[str, Tensor]:
    """[tokens, width] at each of the `kept` hooks, in the model's type and without sinks.

    The processes take the batches in turn, and each reads all `hooks` for the others too. The
    result does not depend on how many there are.
    """
    capacity = sum(int(batch.real.sum()) for batch in batches)
    buffers: dict[str, Tensor] = {}
    filled = dict.fromkeys(kept, 0)
    with progress("reading activations", len(batches)) as advance:
        for first in range(0, len(batches), process.count):
            turn = batches[first : first + process.count]
            # A process with no batch left must still join the gathering. Its rows are dropped.
            batch = turn[min(process.index, len(turn) - 1)]
            real = batch.real.to(reader.device)
            for hook, stream in zip(hooks, reader.read_all(batch.ids, hooks), strict=True):
                parts = process.gather(_without_sinks(stream[real]))[: len(turn)]
                if hook not in kept:
                    continue
                if hook not in buffers:
                    buffers[hook] = _empty_buffer(capacity, stream)
                for rows in parts:
                    buffers[hook][filled[hook] : filled[hook] + len(rows)] = rows
                    filled[hook] += len(rows)
            advance(len(turn))
    return {hook: buffer[: filled[hook]] for hook, buffer in buffers.items()}


def _without_sinks(rows: Tensor) -> Tensor:
    norms = rows.norm(dim=1, dtype=torch.float32)
    return rows[norms < sink_norm(float(norms.median()))]


def _empty_buffer(tokens: int, stream: Tensor) -> Tensor:
    """A buffer on the stream's device, or on the host if it would take half of what is free."""
    device, width = stream.device, stream.shape[-1]
    if device.type == "cuda":
        torch.cuda.empty_cache()  # So that the last buffer's memory counts as free.
        if 2 * tokens * width * stream.element_size() > torch.cuda.mem_get_info(device)[0]:
            device = torch.device("cpu")
    return torch.empty(tokens, width, dtype=stream.dtype, device=device)
