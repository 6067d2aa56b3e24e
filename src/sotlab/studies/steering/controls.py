"""The controls that add no vector: the word asked for, the word forced, and a vote."""

import random
from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import yaml

from sotlab.engines.speaker import Speaker
from sotlab.engines.thinking import limited
from sotlab.plan.features.gates import at_pauses, is_ungated, open_in_reply
from sotlab.plan.features.outcomes import UNSTEERED
from sotlab.runs.concurrency import together
from sotlab.runs.hashing import derive_seed
from sotlab.studies.steering.arms import FORCED, PROMPTED, RESAMPLED, Design
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.text.reasoning import CLOSE, OPEN

Row = dict[str, Any]
MOST_FORCED = 16
"""Words in one reply, each of which takes a call."""


@cache
def _wording() -> dict[str, str]:
    return yaml.safe_load(files(__package__).joinpath("wait.yaml").read_bytes())


async def prompted(design: Design, problem: Problem) -> Row:
    """The model is asked to say the word, at the places where the direction is added."""
    setting, wording, gate = design.setting, _wording(), at_pauses(design.gate)
    if is_ungated(design.gate):
        when = wording["ungated"]
    elif isinstance(gate.only_at, tuple):
        decode = setting.model.reader.chat.tokenizer.decode
        words = dict.fromkeys(f'"{decode([token]).strip()}"' for token in gate.only_at)
        when = wording["words"].format(words=" or ".join(words))
    else:
        when = " ".join(wording[key] for key in (gate.only_at, gate.tokens) if key in wording)
    wish = wording["wish"].format(when=when, word=design.config.steering.word)
    return await setting.ask(setting.plain, problem, PROMPTED, wish=wish)


async def forced(design: Design, problem: Problem) -> Row:
    """The unsteered reply with the word put in, in the same budget."""
    first = await design.setting.ask(design.setting.plain, problem, FORCED)
    force = _where_reasoning_ends if is_ungated(design.gate) else _at_the_gate
    return first if first["failed"] else await force(design, problem, first)


async def _where_reasoning_ends(design: Design, problem: Problem, first: Row) -> Row:
    if first["forced"] or first["tokens"] >= design.config.sampling.max_tokens:
        return first
    text = first["text"].removeprefix(OPEN) if first["opened"] else first["text"]
    prefill = f"{text.partition(CLOSE)[0].rstrip()}\n{design.config.steering.word}"
    more = await design.setting.ask(
        _after(design, first["tokens"]), problem, FORCED, prefill=prefill
    )
    return more if more["failed"] else more | {"tokens": first["tokens"] + more["tokens"]}


async def _at_the_gate(design: Design, problem: Problem, row: Row) -> Row:
    """At each opening of the gate, with the chance that the direction added there."""
    setting, sampling, gate = design.setting, design.config.sampling, at_pauses(design.gate)
    chat, prompt = setting.model.reader.chat, setting.prompt(row["prompt"])
    rendered, _ = setting.model.reader.encode(prompt, [])
    rng = random.Random(derive_seed("forced", design.config.seed, problem.id))
    kept: list[int] = []
    for piece in range(1, MOST_FORCED + 1):
        ids = [*kept, *row["token_ids"].tolist()]
        places = np.flatnonzero(open_in_reply([gate], chat, prompt, ids)[:-1])
        drawn = (
            at for at in places[places >= len(kept)] if rng.random() < design.chosen["chance_added"]
        )
        if (place := next(drawn, None)) is None:
            break
        text = chat.decode(rendered, ids[: place + 1])
        word = " " * (not text[-1:].isspace()) + design.config.steering.word
        longer = ids[: place + 1] + chat.tokenizer.encode(word, add_special_tokens=False)
        if len(longer) >= sampling.max_tokens:
            break
        kept, was_closed = longer, row["forced"] and place >= (sampling.thinking_budget or 0)
        # Each piece has a draw of its own, or it would repeat the first one's noise.
        row = await setting.ask(
            _after(design, len(kept)), problem, FORCED, sample=piece, prefill=text + word
        )
        if row["failed"]:
            break
        row |= {"tokens": len(kept) + row["tokens"], "forced": row["forced"] or bool(was_closed)}
    return row | {"sample": 0}


def _after(design: Design, spent: int) -> Speaker:
    plain = design.setting.plain
    left = plain.sampling.max_tokens - spent
    return replace(plain, sampling=limited(plain.sampling, left, thought=spent))


async def voters(design: Design, problem: Problem, rows: list[Row]) -> list[Row]:
    """Unsteered samples, until they have spent as much as the longest steered reply."""
    setting, most = design.setting, design.config.steering.most_votes
    steered = [name for name, arm in design.arms.items() if arm.kind == design.kind]
    budget = max(row["tokens"] or 0 for row in rows if row["arm"] in steered)
    drawn = [row for row in rows if row["arm"] in (UNSTEERED, RESAMPLED)]
    while sum(row["tokens"] or 0 for row in drawn) < budget and len(drawn) < most:
        more = range(len(drawn), min(2 * len(drawn), most))
        drawn += await together(
            setting.ask(setting.plain, problem, UNSTEERED, sample=n) for n in more
        )
    kept = ("problem", "sample", "tokens", "correct", "answer", "failed", "unparseable")
    return [{key: row[key] for key in kept} for row in drawn]
