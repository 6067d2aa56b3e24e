"""Feeding a scan: the next block of text is tokenized while the device works on this one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

from sotlab.features.batches import Batch, Batcher, in_groups
from sotlab.features.config import ScanConfig
from sotlab.features.readers import HookReader
from sotlab.features.scan import Scan

_BLOCK_BATCHES = 8
_MOST_ROWS_PER_PASSAGE = 16  # Three characters to a token of context, and four bytes to each.


@dataclass(frozen=True)
class HookedSae:
    """An SAE with the place at which it reads the model."""

    sae: Any
    hook: str
    sink_norm: float
    """A token with a larger norm at the hook is an attention sink, and is left out."""


def scan_passages(
    passages: Iterable[str],
    batcher: Batcher,
    reader: HookReader,
    saes: Sequence[HookedSae],
    config: ScanConfig,
    shard: int = 0,
    advance: Callable[[int], None] = lambda _tokens: None,
) -> list[Scan]:
    """The scan of each SAE, from one forward pass over the passages."""
    shapes = (hooked.sae.cfg for hooked in saes)
    scans = [Scan.empty(cfg.d_sae, cfg.d_in, config.contexts, reader.device) for cfg in shapes]
    hooks = [hooked.hook for hooked in saes]
    for row, batches in _ahead(blocks_of(passages, batcher, config, shard)):
        for batch in batches:
            tokens, batch = int(batch.real.sum()), batch.to(reader.device)
            streams = reader.read_all(batch.ids, hooks)
            for scan, hooked, stream in zip(scans, saes, streams, strict=True):
                scan.add(hooked.sae, batch, stream, hooked.sink_norm, row)
            row += len(batch.ids)
            advance(tokens)
    for scan in scans:
        scan.rank(config.contexts)
    return scans


def blocks_of(
    passages: Iterable[str], batcher: Batcher, config: ScanConfig, shard: int
) -> Iterator[tuple[int, list[Batch]]]:
    """A shard's batches in blocks, each with the number of its first row.

    Shards take whole blocks, so that a passage is in the same batch however many there are.
    """
    size = _BLOCK_BATCHES * max(1, config.batch // batcher.context)
    for number, texts in islice(enumerate(in_groups(passages, size)), shard, None, config.shards):
        yield number * size * _MOST_ROWS_PER_PASSAGE, batcher.batches(texts, config.batch)


def _ahead(blocks: Iterator[tuple[int, list[Batch]]]) -> Iterator[tuple[int, list[Batch]]]:
    """The blocks, each made in a thread while the one before is in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = thread.submit(next, blocks, None)
            yield block
