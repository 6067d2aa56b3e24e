"""Keeping within a hosted service's requests and tokens per minute."""

from aiolimiter import AsyncLimiter

from sotlab.engines.calls import Request, prompt_characters
from sotlab.engines.config import EngineConfig
from sotlab.text.words import CHARS_PER_TOKEN


class RateLimits:
    """One process's limits on requests and tokens a minute."""

    def __init__(self, settings: EngineConfig) -> None:
        requests, tokens = settings.requests_per_minute, settings.tokens_per_minute
        # Evenly spaced, since services also measure over parts of a minute.
        self._requests = AsyncLimiter(1, 60 / requests) if requests else None
        self._tokens = AsyncLimiter(tokens) if tokens else None

    async def wait(self, request: Request) -> None:
        """Wait for a request's turn. It counts as its prompt and all of `max_tokens`."""
        if self._tokens:
            size = prompt_characters(request.prompt) / CHARS_PER_TOKEN + request.sampling.max_tokens
            await self._tokens.acquire(min(size, self._tokens.max_rate))
        if self._requests:
            await self._requests.acquire()
