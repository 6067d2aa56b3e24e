"""What an llm judge would spend on some texts, before any call is made."""

import math
from collections.abc import Sequence

from sotlab.judging.codebook import ChatCodebook, Codebook
from sotlab.judging.config import JudgeConfig
from sotlab.judging.llm.windows import LEAD_SHARE
from sotlab.runs.stages import Cost
from sotlab.text.words import CHARS_PER_TOKEN

Lengths = Sequence[tuple[int, int]]
"""How many texts there are, at most, of each length in characters."""
# Rough lengths of the prompts and their schemas, beside the definitions and the text.
_INSTRUCTION_CHARS = 900
_PERSONA_CHARS = 2400
_PROBLEM_CHARS = 1200


def judging_cost(
    config: JudgeConfig, codebook: Codebook, lengths: Lengths, rated_problems: int = 0
) -> Cost:
    """An estimate, with each window sent once for every instrument and twice for the personas."""
    if config.model is None:
        return Cost()
    is_chat = isinstance(codebook, ChatCodebook)
    codebook = codebook.only(config.instruments)
    windows = sum(count * math.ceil(size / config.window) for count, size in lengths)
    text = sum(count * size for count, size in lengths) * (1 + 1 / LEAD_SHARE)
    prompts = [
        _INSTRUCTION_CHARS + sum(len(label.worded(config.wording)) for label in labels.values())
        for labels in ([codebook.labels] if is_chat else codebook.instruments.values())
    ]
    if config.personas and not is_chat:
        prompts += [_PERSONA_CHARS] * 2
    ratings = rated_problems if config.complexity else 0
    calls = windows * len(prompts) + ratings
    sent = windows * sum(prompts) + text * len(prompts) + ratings * _PROBLEM_CHARS
    return Cost(calls, calls * config.sampling.max_tokens, round(sent / CHARS_PER_TOKEN))
