"""Proof, before any steered call, that this engine steers and that the steering stays put."""

from collections.abc import Awaitable, Callable
from itertools import starmap
from typing import NamedTuple

import numpy as np

from sotlab.engines.calls import Reply, Request
from sotlab.engines.config import Sampling
from sotlab.engines.steering import Steering
from sotlab.errors import CallFailed, EngineError
from sotlab.runs.concurrency import together

_PROMPT = "One, two, three,"
_SAMPLING = Sampling(temperature=0, max_tokens=5, ignore_eos=True)
_ELEMENT_SIZE = 1e5  # Swamps any model's stream. Gemma's has a norm of about that.
_ELEMENT_SIZE_IN_FLOAT16 = 1000.0
_BATCH_NOISE = 0.25  # Half precision moves log-probabilities a little with the batch's shape.


class _Token(NamedTuple):
    id: int
    logprob: float


async def check_steering(
    generate: Callable[[Request], Awaitable[Reply]], layer: int, width: int, float16: bool = True
) -> None:
    """Check that opposite large vectors disagree on every decoded token, and spare a batch-mate."""
    vector = np.random.default_rng(0).normal(size=width).astype(np.float32)

    async def decode(scale: float | None) -> list[_Token]:
        steering = None if scale is None else Steering(layer, vector, scale)
        # Steered calls wait for it. And padding changes how int8 rounds, which looks like a leak.
        request = Request(_PROMPT, _SAMPLING, steering=steering, logprobs=True, goes_first=True)
        try:
            reply = await generate(request)
        except CallFailed as error:
            raise EngineError(f"Steering could not be checked. {error}") from None
        return list(starmap(_Token, zip(reply.token_ids or [], reply.logprobs or [], strict=True)))

    alone = await decode(None)
    size = _ELEMENT_SIZE_IN_FLOAT16 if float16 else _ELEMENT_SIZE
    up, mate, down = await together(map(decode, (size, None, -size)))
    # The first token comes from the prompt, which is not steered.
    decoded = list(zip(up, down, alone, strict=True))[1:]
    if not decoded or any(
        raised.id == lowered.id or raised.logprob == lowered.logprob == plain.logprob
        for raised, lowered, plain in decoded
    ):
        raise EngineError(
            f"Steering at layer {layer} does not reach every decoded token, so no steered call "
            "will be made. Run `sotlab doctor --steering MODEL` to find out why."
        )
    if _disturbed(mate, alone, (up, down)):
        raise EngineError(
            f"Steering at layer {layer} changed an unsteered request in the same batch, so no "
            "steered call will be made. Run `sotlab doctor --steering MODEL` to find out why."
        )


def _disturbed(
    mate: list[_Token],
    alone: list[_Token],
    steered: tuple[list[_Token], ...],
) -> bool:
    """Whether an unsteered reply changed by more than noise when steered ones ran beside it."""
    for position, (in_batch, by_itself) in enumerate(zip(mate, alone, strict=True)):
        if abs(in_batch.logprob - by_itself.logprob) > _BATCH_NOISE:
            return True
        if in_batch.id != by_itself.id:
            # A near tie may fall either way, but not onto the token that the vector dictates.
            return position > 0 and any(in_batch.id == reply[position].id for reply in steered)
    return False
