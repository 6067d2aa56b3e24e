"""Choosing one request's tokens, with its own seed, settings and grammar."""

import json
import random
from typing import Any

import torch
from llguidance import LLMatcher
from torch import Tensor
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from sotlab.engines.calls import Request
from sotlab.engines.schemas import grammar
from sotlab.engines.thinking import FORCED_LOGPROB
from sotlab.errors import CallFailed


class _TopP(TopPLogitsWarper):
    """The same tokens as transformers keeps, without sorting the whole vocabulary."""

    def __call__(self, _ids: Any, scores: Tensor) -> Tensor:
        chances, dropped = scores[0].softmax(0), 1 - self.top_p
        # All those below this bound add up to less than is dropped.
        is_candidate = chances >= dropped / len(chances)
        rising, order = chances[is_candidate].sort()
        is_kept = rising.cumsum(0) + chances.masked_fill(is_candidate, 0).sum() > dropped
        is_kept[-1] = True  # The likeliest token always stays.
        kept = is_candidate.nonzero()[order[is_kept], 0]
        return torch.full_like(scores, -torch.inf).index_copy_(1, kept, scores[:, kept])


class Sampler:
    """Chooses one reply's tokens, and keeps them with their log-probabilities."""

    def __init__(self, request: Request, prompt_ids: list[int], grammar_tokenizer: Any) -> None:
        self.ids: list[int] = []
        self.logprobs: list[float] | None = [] if request.logprobs else None
        self._sampling = sampling = request.sampling
        self._prompt_ids = prompt_ids
        self._random = random.Random(request.seed)
        self._matcher = None
        self._queued: list[int] = []
        self.is_forced = False
        if request.schema is not None:
            self._matcher = LLMatcher(grammar_tokenizer, grammar(json.dumps(request.schema)))
        # In vLLM's order, so that the two engines sample from one distribution.
        self._warpers: list[Any] = []
        if sampling.min_p:
            self._warpers.append(MinPLogitsWarper(sampling.min_p))
        if sampling.top_k:
            self._warpers.append(TopKLogitsWarper(sampling.top_k))
        if sampling.top_p < 1:
            self._warpers.append(_TopP(sampling.top_p))

    def force(self, ids: list[int]) -> None:
        """Make these the next tokens, whatever the logits say."""
        self._queued, self.is_forced = list(ids), bool(ids)

    def step(self, logits: Tensor) -> None:
        """Append one token. logits: [vocabulary], float32, on the CPU."""
        if not logits.max().isfinite():
            raise CallFailed("The model's logits are not finite. Is the dose too large?")
        if self._queued:
            self.ids.append(self._queued.pop(0))
            if self.logprobs is not None:
                self.logprobs.append(FORCED_LOGPROB)
            return
        if self._matcher:
            allowed = torch.frombuffer(
                bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8
            )
            # The grammar covers the tokenizer, which may be longer than the model's vocabulary.
            logits = logits.masked_fill(allowed[: len(logits)] == 0, -torch.inf)
        token = self._choose(logits[None])
        if self._matcher and not self._matcher.consume_token(token):
            raise CallFailed(f"The JSON grammar failed: {self._matcher.get_error()}")
        self.ids.append(token)
        if self.logprobs is not None:
            self.logprobs.append(float(logits[token] - logits.logsumexp(0)))

    def _choose(self, scores: Tensor) -> int:
        if (penalty := self._sampling.repetition_penalty) != 1:
            seen = torch.tensor([self._prompt_ids + self.ids])
            scores = RepetitionPenaltyLogitsProcessor(penalty)(seen, scores)
        if self._sampling.applied_temperature == 0:
            return int(scores.argmax())
        scores = scores / self._sampling.temperature
        for warper in self._warpers:
            scores = warper(None, scores)
        # One uniform number per token, whatever else is in the batch.
        cumulative = scores[0].softmax(0).cumsum(0, dtype=torch.float64)
        return int(
            torch.searchsorted(cumulative, self._random.random() * cumulative[-1], right=True)
        )
