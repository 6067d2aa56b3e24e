"""A stage in which every arm follows a protocol on every problem."""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from sotlab.engines.calls import Prompt, Reply
from sotlab.engines.model import Model
from sotlab.engines.speaker import EPISODE, Episode, Speaker
from sotlab.errors import CallFailed, UserError
from sotlab.plan.core import PlanCore
from sotlab.plan.problems import sample as sample_problems
from sotlab.plan.replies import failed_row, grade, row_of
from sotlab.plan.speakers import Steered
from sotlab.plan.staging import as_items, summary_of
from sotlab.plan.tables import Items, Table
from sotlab.plan.tokens import token_columns
from sotlab.runs.concurrency import together
from sotlab.runs.stages import Cost

Row = dict[str, Any]
Protocol = Callable[..., Awaitable[Mapping[str, Any] | Reply]]
Speakers = Mapping[str, Speaker | Steered]
_UNSCORED = {"correct": None, "unparseable": False, "answer": None}


def generate(
    plan: PlanCore,
    name: str,
    protocol: Protocol | Mapping[str, Protocol],
    problems: Any,
    arms: Speakers | Callable[[], Speakers],
    *,
    calls: int = 1,
    samples: int = 1,
    speakers: Sequence[Speaker | Steered] = (),
    most_arms: int = 1,
    columns: Callable[[Any, str, int], Mapping[str, Any]] | None = None,
    reseed: bool = True,
    flag_calls: bool = True,
    metrics: bool = True,
    table: str = "",
    after: Sequence[Table] = (),
    about: str = "",
    cost: Cost | None = None,
) -> Table:
    """Run `await protocol(speaker, problem)` for each problem, arm and sample.

    The protocol returns a row, or a reply to be graded, and makes at most `calls` calls. If one of
    them fails, so does the row. It is also passed `arm` and `sample` if it has such parameters.
    Protocols may be given by arm. `speakers` are any others that they call.

    Arms that an earlier stage chooses are given as a function, with `most_arms` for the dry run
    and their models' speakers in `speakers`. `columns(problem, arm, sample)` gives further columns,
    which a failed row has too. Each sample has a seed of its own, unless `reseed` is false because
    the protocol puts the sample in its draws. A row is cut off or forced if any of its calls was,
    unless `flag_calls` is false because the protocol cuts some short on purpose.
    """
    protocols = list(protocol.values()) if isinstance(protocol, Mapping) else [protocol]
    if not all(map(inspect.iscoroutinefunction, protocols)):
        raise UserError(f"{name}: a protocol is an `async def` that takes a speaker and a problem.")
    if callable(arms) and not speakers:
        raise UserError(f"{name}: its arms come from a function, so name their `speakers`.")
    if samples < 1:
        raise UserError(f"{name}: give one or more `samples`.")
    items = sample_problems(plan, problems) if isinstance(problems, Mapping) else as_items(problems)

    @cache
    def chosen_arms() -> list[_Arm]:
        by_name = arms() if callable(arms) else arms
        by_arm = protocol if isinstance(protocol, Mapping) else dict.fromkeys(by_name, protocol)
        if not by_name or by_arm.keys() != by_name.keys():
            raise UserError(f"{name}: give one or more arms, and a protocol for all or for each.")
        return [
            _Arm(arm, speaker, by_arm[arm], _wanted_keys(by_arm[arm]), reseed, flag_calls)
            for arm, speaker in by_name.items()
        ]

    def load() -> Sequence[Any]:
        loaded = items.load()
        if loaded:
            for arm in chosen_arms():
                arm.speaker_for(loaded[0])  # vLLM must know its hooked layers before it starts.
        return loaded

    async def work(problem: Any) -> list[Row]:
        return await together(
            arm.row(problem, sample, columns(problem, arm.name, sample) if columns else {})
            for arm in chosen_arms()
            for sample in range(samples)
        )

    known_arms = [] if callable(arms) else chosen_arms()
    rows_each = (len(known_arms) or most_arms) * samples
    written = plan.stage(
        name,
        work,
        Items(load, items.most, items.downloads) if callable(arms) else items,
        speakers=[*(arm.speaker for arm in known_arms), *speakers],
        calls=calls * rows_each,
        rows=items.most * rows_each,
        after=after,
        tables=[table or name],
        metrics=metrics,
        about=about or summary_of(protocols[0]),
        cost=cost,
    )
    return replace(written, arm_names=tuple(arm.name for arm in known_arms))


def _wanted_keys(protocol: Protocol) -> list[str]:
    """Which of `arm` and `sample` it takes, after its speaker and its problem."""
    further = list(inspect.signature(protocol).parameters.values())[2:]
    # One with a default is the protocol's own affair, as in `arm=arm` inside a loop.
    required = [parameter.name for parameter in further if parameter.default is parameter.empty]
    return [name for name in ("arm", "sample") if name in required]


def _id_of(problem: Any) -> Any:
    """A plain number or string is its own id."""
    return problem if isinstance(problem, str | int) else problem.id


@dataclass(frozen=True)
class _Arm:
    """A speaker and the protocol that it follows."""

    name: str
    speaker: Speaker | Steered
    protocol: Protocol
    wanted_keys: Sequence[str]
    reseed: bool
    flag_calls: bool

    def speaker_for(self, problem: Any) -> Speaker:
        """Its speaker, as it is steered on that problem."""
        speaker = self.speaker
        return speaker.on(_id_of(problem)) if isinstance(speaker, Steered) else speaker

    async def row(self, problem: Any, sample: int, columns: Mapping[str, Any]) -> Row:
        """One episode as a row, which says so if a call failed."""
        speaker = self.speaker_for(problem)
        episode = Episode(sample if self.reseed else 0)
        EPISODE.set(episode)  # For this task, and those that it starts.
        keys = {"problem": _id_of(problem), "arm": self.name, "sample": sample}
        asked = keys | {"question": getattr(problem, "question", ""), **columns}
        try:
            arguments = {name: keys[name] for name in self.wanted_keys}
            result = await self.protocol(speaker, problem, **arguments)
        except CallFailed as error:
            return asked | failed_row(error) | _UNSCORED
        row = grade(problem, result) if isinstance(result, Reply) else result
        if not isinstance(row, Mapping):
            raise UserError(
                f"The protocol {getattr(self.protocol, '__name__', '')} returned {row!r:.40}. "
                "Return a row as a dict, or a reply."
            )
        return asked | _UNSCORED | self._filled_in(row, episode.calls, speaker.model) | keys

    def _filled_in(
        self, row: Mapping[str, Any], calls: list[tuple[Prompt, Reply]], model: Model
    ) -> Row:
        """The protocol's row, with what it left out taken from the calls behind it."""
        if not calls:
            return failed_row(CallFailed("")) | {"failed": False} | dict(row)
        # The row stands for the last call whose text it has, or else for the last of all.
        same_text = [call for call in calls if row_of(call[1])["text"] == row.get("text")]
        prompt, reply = (same_text or calls)[-1]
        filled = row_of(reply) | dict(row)
        if self.flag_calls:
            filled["truncated"] = filled["truncated"] or any(call[1].truncated for call in calls)
            filled["forced"] = filled["forced"] or any(call[1].forced for call in calls)
        if filled["text"] == row_of(reply)["text"]:
            filled |= token_columns(model, reply)
        return filled | {"chat": json.dumps(prompt, ensure_ascii=False)}
