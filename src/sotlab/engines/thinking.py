"""The thinking budget: when a think block is closed for the model, and with what.

The closing tokens count towards `max_tokens`, and have a log-probability of 0. On vLLM and on
servers, the part after the budget is a second request with its own seed, so a budget changes any
sampled reply that is longer than it.
"""

from dataclasses import replace

from sotlab.engines.calls import Request
from sotlab.engines.config import Sampling
from sotlab.errors import UserError
from sotlab.runs.hashing import derive_seed
from sotlab.text.reasoning import split_reasoning
from sotlab.text.think_marks import THINK

CLOSING = THINK.closing
MOST_CLOSING_TOKENS = len(CLOSING)
FORCED_LOGPROB = 0.0
"""The log-probability of each closing token, which was certain."""


def binding_budget(request: Request) -> int | None:
    """The budget, if the reply can reach it. A JSON reply has no think block."""
    budget = request.sampling.thinking_budget
    if budget is None or budget >= request.sampling.max_tokens or request.schema is not None:
        return None
    return budget


def most_forced(sampling: Sampling) -> int:
    """An upper bound on the tokens that are written for the model at its budget."""
    return MOST_CLOSING_TOKENS + len(sampling.answer_lead.encode())


def limited(sampling: Sampling, max_tokens: int, thought: int = 0) -> Sampling:
    """The sampling for one piece of a longer reply, which has `thought` for so many tokens.

    A piece too short to be closed and answered has no budget.
    """
    budget = max(1, sampling.thinking_budget - thought) if sampling.thinking_budget else None
    if budget and budget + most_forced(sampling) >= max_tokens:
        budget = None
    return sampling.model_copy(update={"max_tokens": max_tokens, "thinking_budget": budget})


def check_room_to_answer(sampling: Sampling, closing_tokens: int) -> None:
    """Refuse a budget that leaves no token for the answer once the block is closed."""
    if (sampling.thinking_budget or 0) + closing_tokens >= sampling.max_tokens:
        raise UserError(
            f"thinking_budget is {sampling.thinking_budget}, and closing the think block takes "
            f"{closing_tokens} tokens more, which leaves none of max_tokens "
            f"({sampling.max_tokens}) for the answer. Raise max_tokens."
        )


def forced_warnings(forced: int, of: int, what: str) -> list[str]:
    """The warning that `forced` replies reached their budget, or none if none did."""
    fate = "reached the thinking budget, and the think block was closed for the model"
    return [f"{forced:,} of {of:,} {what} {fate}."] if forced else []


def second_part(request: Request) -> Request:
    """The request for what follows the budget. With the same seed it could repeat its noise."""
    return replace(request, seed=derive_seed("after the thinking budget", request.seed))


def is_thinking(text: str, opened: bool) -> bool:
    """Whether the text ends inside a think block. `opened` says that it began in one."""
    return split_reasoning(text, opened=opened).unclosed
