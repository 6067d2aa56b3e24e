"""Decoding one batch in which every row has its own sampler and steering.

`generate` has one seed and one set of sampling settings for a batch, and keeps finished rows in it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sotlab.engines.interventions.gates import Gatekeeper
from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.transformers_engine.cache import keeps_idle_rows, plain_cache, rewind
from sotlab.engines.transformers_engine.hooks import BatchHooks, Pass
from sotlab.engines.transformers_engine.prefixes import Known, Prefixes, Tokens, restore
from sotlab.runs.hashing import digest

_PREFILL_TOKENS = 2048  # Per forward pass, which bounds the memory that activations take.
# A pass may read so much that it need not, which costs about what a further pass would.
_SPARE_TOKENS, _SPARE_SHARE = 32, 0.05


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
    fed_ids: list[int] = field(default_factory=list, init=False)
    fed_gates: list[int] = field(default_factory=list, init=False)
    """The reply's tokens that have been fed back, and the open gates at each."""

    @property
    def has_probe_gate(self) -> bool:
        return bool(self.intervention and self.intervention.probe_gates)

    @cached_property
    def prompt(self) -> Tokens:
        steering = digest(self.intervention.steering_identity) if self.intervention else None
        return Tokens(np.array(self.prompt_ids, np.int64), self.gatekeeper.in_prompt, steering)

    @property
    def in_cache(self) -> Tokens:
        """The prompt, and the tokens that have been fed back."""
        ids = np.array(self.prompt_ids + self.fed_ids, np.int64)
        opened = np.append(self.prompt.opened, np.array(self.fed_gates, np.uint8))
        return Tokens(ids, opened, self.prompt.steering)


class _Abandoned(Exception):
    """Nobody waits for any row, as after Ctrl-C. Reading long prompts can take minutes."""


@torch.inference_mode()
def decode(model: Any, rows: Sequence[BatchRow], prefixes: Prefixes) -> None:
    """Generate until every row's `advance` has said that it is finished."""
    hooks = BatchHooks(model, [row.intervention for row in rows])
    members = list(range(len(rows)))  # The place that each unfinished row had at the start.
    plain = plain_cache(
        model,
        len(rows),
        max(len(row.prompt_ids) for row in rows) + max(row.max_tokens for row in rows),
    )
    try:
        logits, cache, mask = _prefill(model, rows, plain, prefixes, hooks)
    except _Abandoned:
        return
    while True:
        on_host = logits.float().cpu()  # [rows, vocabulary]
        tokens = [row.advance(scores) for row, scores in zip(rows, on_host, strict=True)]
        if plain is not None:
            _keep_finished(rows, tokens, cache, prefixes)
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
        for row, newest, gates in zip(rows, ids, opened, strict=True):
            row.fed_ids.extend(newest)
            row.fed_gates.extend(gates)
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


def _keep_finished(
    rows: Sequence[BatchRow], tokens: Sequence[int | None], cache: Any, prefixes: Prefixes
) -> None:
    """Keep the replies that have just ended, since a later turn may quote them."""
    for index, (row, token) in enumerate(zip(rows, tokens, strict=True)):
        if token is None:
            whole = row.in_cache
            steered = np.array(row.steered) if row.has_probe_gate else whole.opened != 0
            prefixes.keep_reply(whole, len(row.prompt_ids), steered, cache, index)


def _going(tokens: Sequence[int | None]) -> list[int]:
    """The unfinished rows. The last ones fill the gaps, so that the fewest move in the cache."""
    going = [index for index, token in enumerate(tokens) if token is not None]
    last = (index for index in going if index >= len(going))
    return [next(last) if tokens[index] is None else index for index in range(len(going))]


def _prefill(
    model: Any, rows: Sequence[BatchRow], plain: Any, prefixes: Prefixes, hooks: BatchHooks
) -> tuple[Tensor, Any, Tensor]:
    """Read each distinct prompt once: samples and arms of one problem share the work.

    `plain` is an empty cache, or None. Returns each row's next logits, the cache and the mask.
    """
    keys = [row.prompt.key for row in rows]
    distinct = [keys.index(key) for key in dict.fromkeys(keys)]
    known = {n: Known() if plain is None else prefixes.find(rows[n].prompt) for n in distinct}
    members = sorted(distinct, key=lambda n: len(known[n]) - len(rows[n].prompt))  # Most unread.
    prompts, starts = [rows[n].prompt for n in members], [known[n] for n in members]
    # Prompts are padded on the left. That is masked, so the tokenizer needs no pad token.
    width = max(map(len, prompts))
    offsets = [width - len(prompt) for prompt in prompts]
    ids, opened, mask, steered = np.zeros((4, len(prompts), width), np.int64)
    for index, (prompt, start, offset) in enumerate(zip(prompts, starts, offsets, strict=True)):
        real = index, slice(offset, None)
        ids[real], opened[real], mask[real] = prompt.ids, prompt.opened, 1
        steered[index, offset : offset + len(start)] = start.steered
    firsts = [offset + len(start) for offset, start in zip(offsets, starts, strict=True)]
    if any(starts):
        restore(starts, offsets, plain)
        rewind(plain, firsts[0])
    if not keeps_idle_rows(plain):
        firsts = [firsts[0]] * len(firsts)
    cache, sent_ids, sent_mask = plain, *(torch.from_numpy(a).to(model.device) for a in (ids, mask))
    for count, span in _passes(firsts, width):
        if all(row.is_abandoned() for row in rows):
            raise _Abandoned
        with hooks.applied(members[:count], torch.from_numpy(opened[:count, span])) as forward:
            so_far = sent_mask[:count, : span.stop]
            logits, cache = _forward(model, sent_ids[:count, span], so_far, cache)
        steered[:count, span] = forward.opened.cpu().numpy()
    flags = [steered[index, offset:] != 0 for index, offset in enumerate(offsets)]
    if plain is not None:
        for index, prompt in enumerate(prompts):
            prefixes.keep_prompt(prompt, flags[index], cache, index)
    places = {keys[n]: index for index, n in enumerate(members)}
    copies = [places[key] for key in keys]
    for row, index in zip(rows, copies, strict=True):
        if row.has_probe_gate:
            row.steered.extend(flags[index].tolist())
    if copies != list(range(len(rows))):
        cache.reorder_cache(torch.tensor(copies))
    return logits[copies], cache, sent_mask[copies]


def _passes(firsts: Sequence[int], width: int) -> Iterator[tuple[int, slice]]:
    """The number of rows and the columns of each pass, for rows that are unread from `firsts` on.

    `firsts` rise, so rows join in their order. One that joins early reads its padding, or reads
    known tokens again.
    """
    spare = max(_SPARE_TOKENS, _SPARE_SHARE * sum(width - first for first in firsts))
    start = firsts[0]
    while start < width:
        needless = np.cumsum([max(0, first - start) for first in firsts])
        count = int((needless <= spare).sum())
        next_join = firsts[count] if count < len(firsts) else width
        stop = min(next_join, start + max(1, _PREFILL_TOKENS // count))
        yield count, slice(start, stop)
        start = stop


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
