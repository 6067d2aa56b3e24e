"""Decoding one batch in which every row has its own sampler and steering.

`generate` has one seed and one set of sampling settings for a batch, and keeps finished rows in it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sotlab.engines.interventions.gates import Gatekeeper
from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.transformers_engine.cache import plain_cache
from sotlab.engines.transformers_engine.hooks import BatchHooks, Pass
from sotlab.engines.transformers_engine.prefixes import MOST_WIDTH, NOTHING_KNOWN, Prefixes
from sotlab.runs.hashing import digest

_PREFILL_TOKENS = 2048  # Per forward pass, which bounds the memory that activations take.


@dataclass(frozen=True)
class BatchRow:
    """One request in a batch."""

    prompt_ids: list[int]
    intervention: Intervention | None
    gatekeeper: Gatekeeper
    readings: list[list[float]]
    """Receives the probes' readings at each token that is fed back."""
    steered: list[bool]
    """Where a probe opens a gate, receives for each position whether it was steered."""
    advance: Callable[[Tensor], int | None]
    """Takes the next token's logits. Returns the token, or None when the row is finished."""
    max_tokens: int
    is_abandoned: Callable[[], bool]

    @property
    def has_probe_gate(self) -> bool:
        return bool(self.intervention and self.intervention.probe_gates)

    @property
    def prompt_steering(self) -> str | None:
        """A key for how the prompt is steered. Rows with the same read the same tokens alike."""
        if not self.intervention or not self.gatekeeper.in_prompt.any():
            return None
        needs_prompt = any(gate.needs_whole_prompt for gate in self.intervention.gates)
        prompt = self.prompt_ids if needs_prompt else None
        return digest([self.intervention.steering_identity, prompt])


class _Abandoned(Exception):
    """Nobody waits for any row, as after Ctrl-C. Reading long prompts can take minutes."""


@torch.inference_mode()
def decode(model: Any, rows: Sequence[BatchRow], prefixes: Prefixes) -> None:
    """Generate until every row's `advance` has said that it is finished."""
    hooks = BatchHooks(model, [row.intervention for row in rows])
    members = list(range(len(rows)))  # The place that each unfinished row had at the start.
    try:
        logits, cache, mask = _prefill(model, rows, prefixes, hooks)
    except _Abandoned:
        return
    while True:
        on_host = logits.float().cpu()  # [rows, vocabulary]
        tokens = [row.advance(scores) for row, scores in zip(rows, on_host, strict=True)]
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
            row.gatekeeper.follow(newest).tolist() if row.intervention else [0]
            for row, newest in zip(rows, ids, strict=True)
        ]
        with hooks.applied(members, torch.tensor(opened)) as forward:
            logits, cache = _forward(model, torch.tensor(ids, device=model.device), mask, cache)
        _note(rows, forward)


def _note(rows: Sequence[BatchRow], forward: Pass) -> None:
    """Give each row what the hooks found out at its newest token."""
    still_open = forward.opened[:, 0].tolist()
    for index, row in enumerate(rows):
        if row.has_probe_gate:
            row.steered.append(bool(still_open[index]))
        if row.intervention and (places := row.intervention.probe_places):
            row.readings.append(
                [forward.readings[layer][index, 0, place].item() for layer, place in places]
            )


def _going(tokens: Sequence[int | None]) -> list[int]:
    """The unfinished rows. The last ones fill the gaps, so that the fewest move in the cache."""
    going = [index for index, token in enumerate(tokens) if token is not None]
    last = (index for index in going if index >= len(going))
    return [next(last) if tokens[index] is None else index for index in range(len(going))]


def _prefill(
    model: Any, rows: Sequence[BatchRow], prefixes: Prefixes, hooks: BatchHooks
) -> tuple[Tensor, Any, Tensor]:
    """Read each distinct prompt once: samples and arms of one problem share the work.

    Returns each row's next logits, the cache and the attention mask.
    """
    keys = [(tuple(row.prompt_ids), row.prompt_steering) for row in rows]
    distinct = list(dict.fromkeys(keys))
    members = [keys.index(key) for key in distinct]
    widest = int(MOST_WIDTH * max(len(row.prompt_ids) for row in rows))
    plain = cache = plain_cache(model, len(rows), widest + max(row.max_tokens for row in rows))
    # For each prompt, a flag for every token that the cache knows: whether it was steered.
    known = [NOTHING_KNOWN] * len(distinct) if plain is None else prefixes.restore(distinct, plain)
    lengths = [len(flags) for flags in known]
    unread = [prompt[length:] for (prompt, _), length in zip(distinct, lengths, strict=True)]
    past, longest = max(lengths), max(map(len, unread))
    # Padding is masked, so its id does not matter and the tokenizer needs no pad token.
    ids = torch.zeros(len(distinct), longest, dtype=torch.long)  # [prompts, tokens]
    mask = torch.zeros(len(distinct), past + longest, dtype=torch.long)
    opened = torch.zeros_like(ids)
    # The known part and the unread part are each padded on the left.
    for index, (rest, length) in enumerate(zip(unread, lengths, strict=True)):
        ids[index, -len(rest) :], mask[index, -len(rest) :] = torch.tensor(rest), 1
        mask[index, past - length : past] = 1
        in_prompt = rows[members[index]].gatekeeper.in_prompt
        opened[index, -len(rest) :] = torch.from_numpy(in_prompt[length:])
    ids, mask = ids.to(model.device), mask.to(model.device)
    step, still_open = max(1, _PREFILL_TOKENS // len(distinct)), []
    for start in range(0, longest, step):
        if all(row.is_abandoned() for row in rows):
            raise _Abandoned
        end = start + step
        with hooks.applied(members, opened[:, start:end]) as forward:
            logits, cache = _forward(model, ids[:, start:end], mask[:, : past + end], cache)
        still_open.append(forward.opened)
    just_read = torch.cat(still_open, dim=1).bool().cpu().numpy()
    steered = [
        np.concatenate([known[index], just_read[index, -len(rest) :]])
        for index, rest in enumerate(unread)
    ]
    if plain is not None:
        prefixes.store(distinct, steered, plain, mask)
    copies = [distinct.index(key) for key in keys]
    for row, index in zip(rows, copies, strict=True):
        if row.has_probe_gate:
            row.steered.extend(steered[index].tolist())
    if len(distinct) < len(rows):
        cache.reorder_cache(torch.tensor(copies))
    return logits[copies], cache, mask[copies]


def _forward(model: Any, ids: Tensor, mask: Tensor, cache: Any) -> tuple[Tensor, Any]:
    """One pass that adds `ids` to the cache. Returns the last token's logits, and the cache."""
    # Padding takes up no position.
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
