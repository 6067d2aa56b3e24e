"""A stage in which every arm follows a protocol on every problem."""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sotlab.engines.calls import Prompt, Reply
from sotlab.engines.model import Model
from sotlab.engines.speaker import EPISODE, Episode, Speaker
from sotlab.errors import CallFailed, UserError
from sotlab.plan.replies import failed_row, grade, row_of
from sotlab.plan.speakers import Steered
from sotlab.plan.staging import as_items, summary_of
from sotlab.plan.tables import Items, Table
from sotlab.plan.tokens import token_columns
from sotlab.runs.concurrency import together

if TYPE_CHECKING:
    from sotlab.plan.plan import Plan

Protocol = Callable[[Speaker, Any], Awaitable[Mapping[str, Any] | Reply]]
_UNSCORED = {"correct": None, "unparseable": False, "answer": None}


def generate(
    plan: "Plan",
    name: str,
    protocol: Protocol | Mapping[str, Protocol],
    problems: Any,
    arms: Mapping[str, Speaker | Steered],
    *,
    calls: int = 1,
    samples: int = 1,
    speakers: Sequence[Speaker] = (),
    table: str = "",
    after: Sequence[Table] = (),
    about: str = "",
) -> Table:
    """Run `await protocol(speaker, problem)` for each problem, arm and sample.

    It returns a row, or a reply to be graded, and makes at most `calls` calls. If one of them
    fails, so does the row. Protocols may be given by arm. `speakers` are any others that they call.
    """
    protocols = protocol if isinstance(protocol, Mapping) else dict.fromkeys(arms, protocol)
    if not arms or protocols.keys() != arms.keys():
        raise UserError(f"{name}: give one or more arms, and a protocol for all or for each.")
    if not all(map(inspect.iscoroutinefunction, protocols.values())):
        raise UserError(f"{name}: a protocol is an `async def` that takes a speaker and a problem.")
    items: Items = plan.problems(problems) if isinstance(problems, Mapping) else as_items(problems)

    async def work(problem: Any) -> list[dict[str, Any]]:
        return await together(
            _episode(protocols[arm], speaker, problem, {"arm": arm, "sample": sample})
            for arm, speaker in arms.items()
            for sample in range(samples)
        )

    written = plan.stage(
        name,
        work,
        items,
        speakers=[*arms.values(), *speakers],
        calls=calls * len(arms) * samples,
        rows=items.most * len(arms) * samples,
        after=after,
        tables=[table or name],
        about=about or summary_of(next(iter(protocols.values()))),
    )
    return replace(written, arms=tuple(arms))


async def _episode(
    protocol: Protocol, arm: Speaker | Steered, problem: Any, keys: dict[str, Any]
) -> dict[str, Any]:
    speaker = arm.on(problem.id) if isinstance(arm, Steered) else arm
    EPISODE.set(episode := Episode(keys["sample"]))  # For this task, and those that it starts.
    keys = {"problem": problem.id, **keys}
    asked = keys | {"question": problem.question}
    try:
        result = await protocol(speaker, problem)
    except CallFailed as error:
        return asked | failed_row(error) | _UNSCORED
    row = grade(problem, result) if isinstance(result, Reply) else result
    if not isinstance(row, Mapping):
        raise UserError(
            f"The protocol {getattr(protocol, '__name__', '')} returned {row!r:.40}. Return a row "
            "as a dict, or a reply."
        )
    return asked | _UNSCORED | _of_calls(row, episode.calls, speaker.model) | keys


def _of_calls(
    row: Mapping[str, Any], made: list[tuple[Prompt, Reply]], model: Model
) -> dict[str, Any]:
    """The row, filled in from the calls behind it. Any of them that was cut off counts."""
    if not made:
        return failed_row(CallFailed("")) | {"failed": False} | dict(row)
    shown = [call for call in made if row_of(call[1])["text"] == row.get("text")]
    prompt, reply = (shown or made)[-1]
    filled = row_of(reply) | dict(row)
    filled["truncated"] = filled["truncated"] or any(reply.truncated for _, reply in made)
    filled["forced"] = filled["forced"] or any(reply.forced for _, reply in made)
    if filled["text"] == row_of(reply)["text"]:
        filled |= token_columns(model, reply)
    return filled | {"chat": json.dumps(prompt, ensure_ascii=False)}
