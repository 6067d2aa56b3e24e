"""Decoding one batch in which every row has its own sampler and steering.

`generate` has one seed and one set of sampling settings for a batch, and keeps finished rows in it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sotlab.engines.hook import steered
from sotlab.engines.steering import Steering
from sotlab.engines.transformers_engine.cache import plain_cache
from sotlab.engines.transformers_engine.loading import decoder_layers
from sotlab.engines.transformers_engine.prefixes import MOST_WIDTH, Prefixes

_PREFILL_TOKENS = 2048  # Per forward pass, which bounds the memory that activations take.


@dataclass(frozen=True)
class BatchRow:
    prompt_ids: list[int]
    steering: Steering | None
    advance: Callable[[Tensor], int | None]
    """Takes the next token's logits. Returns the token, or None when the row is finished."""
    max_tokens: int
    is_abandoned: Callable[[], bool]


class _Abandoned(Exception):
    """Nobody waits for any row, as after Ctrl-C. Reading long prompts can take minutes."""


@torch.inference_mode()
def decode(model: Any, rows: Sequence[BatchRow], prefixes: Prefixes) -> None:
    try:
        logits, cache, mask = _prefill(model, rows, prefixes)
    except _Abandoned:
        return
    while True:
        tokens = [row.advance(own) for row, own in zip(rows, logits.float().cpu(), strict=True)]
        going = _going(tokens)
        if not going:
            return
        if len(going) < len(rows):
            cache.reorder_cache(torch.tensor(going))
            rows, mask = [rows[index] for index in going], mask[going]
        mask = torch.nn.functional.pad(mask, (0, 1), value=1)
        ids = torch.tensor([[tokens[index]] for index in going], device=model.device)  # [rows, 1]
        with _steering(model, [row.steering for row in rows]):
            logits, cache = _forward(model, ids, mask, cache)


def _going(tokens: Sequence[int | None]) -> list[int]:
    """The unfinished rows. The last ones fill the gaps, so that the fewest move in the cache."""
    going = [index for index, token in enumerate(tokens) if token is not None]
    last = (index for index in going if index >= len(going))
    return [next(last) if tokens[index] is None else index for index in range(len(going))]


def _prefill(
    model: Any, rows: Sequence[BatchRow], prefixes: Prefixes
) -> tuple[Tensor, Any, Tensor]:
    """Read each distinct prompt once: samples and arms of one problem share the work."""
    keys = [
        (
            tuple(row.prompt_ids),
            row.steering if row.steering and row.steering.tokens == "all" else None,
        )
        for row in rows
    ]
    distinct = list(dict.fromkeys(keys))
    widest = int(MOST_WIDTH * max(len(row.prompt_ids) for row in rows))
    plain = cache = plain_cache(model, len(rows), widest + max(row.max_tokens for row in rows))
    known = [0] * len(distinct) if plain is None else prefixes.restore(distinct, plain)
    unread = [prompt[length:] for (prompt, _), length in zip(distinct, known, strict=True)]
    past, longest = max(known), max(map(len, unread))
    # Padding is masked, so its id does not matter and the tokenizer needs no pad token.
    ids = torch.zeros(len(distinct), longest, dtype=torch.long)  # [prompts, tokens]
    mask = torch.zeros(len(distinct), past + longest, dtype=torch.long)
    for index, (rest, length) in enumerate(zip(unread, known, strict=True)):
        ids[index, -len(rest) :], mask[index, -len(rest) :] = torch.tensor(rest), 1
        mask[index, past - length : past] = 1
    ids, mask = ids.to(model.device), mask.to(model.device)
    step = max(1, _PREFILL_TOKENS // len(distinct))
    with _steering(model, [steering for _, steering in distinct]):
        for start in range(0, longest, step):
            if all(row.is_abandoned() for row in rows):
                raise _Abandoned
            end = start + step
            logits, cache = _forward(model, ids[:, start:end], mask[:, : past + end], cache)
    if plain is not None:
        prefixes.store(distinct, plain, mask)
    copies = [distinct.index(key) for key in keys]
    if len(distinct) < len(rows):
        cache.reorder_cache(torch.tensor(copies))
    return logits[copies], cache, mask[copies]


def _forward(model: Any, ids: Tensor, mask: Tensor, cache: Any) -> tuple[Tensor, Any]:
    positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
    output = model(
        ids,
        attention_mask=mask,
        position_ids=positions,
        past_key_values=cache,
        use_cache=True,
        logits_to_keep=1,
    )
    return output.logits[:, -1], output.past_key_values


@contextmanager
def _steering(model: Any, steerings: Sequence[Steering | None]) -> Iterator[None]:
    with ExitStack() as hooks:
        for layer, width in {(s.layer, len(s.vector)) for s in steerings if s}:
            directions = torch.zeros(len(steerings), 1, width)  # [rows, 1, width]
            amounts = torch.zeros(len(steerings), 1, 2)
            for row, steering in enumerate(steerings):
                if steering and steering.layer == layer:
                    directions[row, 0] = torch.from_numpy(steering.direction)
                    amounts[row, 0] = torch.tensor(steering.amounts)
            hook = _hook(directions, amounts)
            hooks.enter_context(decoder_layers(model)[layer].register_forward_hook(hook))
        yield


def _hook(directions: Tensor, amounts: Tensor) -> Callable[[Any, Any, Any], Any]:
    def hook(_layer: Any, _inputs: Any, output: Any) -> Any:
        stream = output[0] if isinstance(output, tuple) else output
        stream = steered(stream, stream, directions.to(stream.device), amounts.to(stream.device))
        return (stream, *output[1:]) if isinstance(output, tuple) else stream

    return hook
