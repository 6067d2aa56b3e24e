"""Decoding one batch in which every row has its own sampler and steering.

`generate` has one seed and one set of sampling settings for a batch, and keeps finished rows in it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sotlab.engines.interventions.gates import Gatekeeper
from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.transformers_engine.cache import plain_cache
from sotlab.engines.transformers_engine.hooks import BatchHooks
from sotlab.engines.transformers_engine.prefixes import MOST_WIDTH, Prefixes
from sotlab.runs.hashing import digest

_PREFILL_TOKENS = 2048  # Per forward pass, which bounds the memory that activations take.


@dataclass(frozen=True)
class BatchRow:
    prompt_ids: list[int]
    intervention: Intervention | None
    gatekeeper: Gatekeeper
    readings: list[list[float]]
    """Receives the probes' readings at each token that is fed back."""
    advance: Callable[[Tensor], int | None]
    """Takes the next token's logits. Returns the token, or None when the row is finished."""
    max_tokens: int
    is_abandoned: Callable[[], bool]

    @property
    def prompt_steering(self) -> str | None:
        """Rows with the same one read the same tokens in the same way."""
        if not (own := self.intervention) or not self.gatekeeper.in_prompt.any():
            return None
        counts_back = any(gate.counts_from_prompt_end for gate in own.gates)
        return digest([own.steering_identity, counts_back and len(self.prompt_ids)])


class _Abandoned(Exception):
    """Nobody waits for any row, as after Ctrl-C. Reading long prompts can take minutes."""


@torch.inference_mode()
def decode(model: Any, rows: Sequence[BatchRow], prefixes: Prefixes) -> None:
    hooks, members = BatchHooks(model, [row.intervention for row in rows]), list(range(len(rows)))
    try:
        logits, cache, mask = _prefill(model, rows, prefixes, hooks)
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
            members = [members[index] for index in going]
        mask = torch.nn.functional.pad(mask, (0, 1), value=1)
        ids: list[Any] = [[tokens[index]] for index in going]  # [rows, 1]
        opened = [
            row.gatekeeper.follow(own).tolist() if row.intervention else [0]
            for row, own in zip(rows, ids, strict=True)
        ]
        with hooks.applied(members, torch.tensor(opened)) as readings:
            logits, cache = _forward(model, torch.tensor(ids, device=model.device), mask, cache)
        for index, row in enumerate(rows):
            if places := row.intervention and row.intervention.probe_places:
                row.readings.append([readings[n][index, 0, place].item() for n, place in places])


def _going(tokens: Sequence[int | None]) -> list[int]:
    """The unfinished rows. The last ones fill the gaps, so that the fewest move in the cache."""
    going = [index for index, token in enumerate(tokens) if token is not None]
    last = (index for index in going if index >= len(going))
    return [next(last) if tokens[index] is None else index for index in range(len(going))]


def _prefill(
    model: Any, rows: Sequence[BatchRow], prefixes: Prefixes, hooks: BatchHooks
) -> tuple[Tensor, Any, Tensor]:
    """Read each distinct prompt once: samples and arms of one problem share the work."""
    keys = [(tuple(row.prompt_ids), row.prompt_steering) for row in rows]
    distinct = list(dict.fromkeys(keys))
    members = [keys.index(key) for key in distinct]
    widest = int(MOST_WIDTH * max(len(row.prompt_ids) for row in rows))
    plain = cache = plain_cache(model, len(rows), widest + max(row.max_tokens for row in rows))
    known = [0] * len(distinct) if plain is None else prefixes.restore(distinct, plain)
    unread = [prompt[length:] for (prompt, _), length in zip(distinct, known, strict=True)]
    past, longest = max(known), max(map(len, unread))
    # Padding is masked, so its id does not matter and the tokenizer needs no pad token.
    ids = torch.zeros(len(distinct), longest, dtype=torch.long)  # [prompts, tokens]
    mask = torch.zeros(len(distinct), past + longest, dtype=torch.long)
    opened = torch.zeros_like(ids)
    for index, (rest, length) in enumerate(zip(unread, known, strict=True)):
        ids[index, -len(rest) :], mask[index, -len(rest) :] = torch.tensor(rest), 1
        mask[index, past - length : past] = 1
        in_prompt = rows[members[index]].gatekeeper.in_prompt
        opened[index, -len(rest) :] = torch.from_numpy(in_prompt[length:])
    ids, mask = ids.to(model.device), mask.to(model.device)
    step = max(1, _PREFILL_TOKENS // len(distinct))
    for start in range(0, longest, step):
        if all(row.is_abandoned() for row in rows):
            raise _Abandoned
        end = start + step
        with hooks.applied(members, opened[:, start:end]):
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
