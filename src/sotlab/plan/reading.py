"""A stage in which a model reads given texts, and what is found goes through the journal."""

import asyncio
import inspect
import json
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, Any

import pandas as pd

from sotlab.engines.calls import user_turn
from sotlab.engines.config import ModelConfig
from sotlab.engines.model import Model
from sotlab.errors import CallFailed, UserError
from sotlab.plan.core import PlanCore
from sotlab.plan.replies import as_replies
from sotlab.plan.staging import Over, as_items, summary_of
from sotlab.plan.tables import Items, Table
from sotlab.runs.hashing import digest
from sotlab.runs.inputs import input_digests
from sotlab.runs.plugins import inherit, reads_so_far
from sotlab.runs.reads import Reads, digest_now
from sotlab.runs.stages import Cost, Stage
from sotlab.text.reasoning import OPEN

if TYPE_CHECKING:
    from sotlab.engines.reader import Reader

log = logging.getLogger(__name__)

Row = dict[str, Any]
Once = Callable[[Mapping[str, Any], Callable[["Reader"], Row]], Awaitable[Row]]
"""`await once(key, function)` gives `function(reader)`, which the journal keeps under the key."""


def read(
    plan: PlanCore,
    over: Over | None,
    model: Model | ModelConfig | str,
    function: Callable[..., Any],
    *,
    name: str = "read",
    table: str = "",
    about: str = "",
    calls: int = 1,
    after: Sequence[Table] = (),
) -> Table:
    """Call `function(reader, item)` for each row of a table, or each item, with the model's reader.

    It returns a dict of numbers, text and arrays, which the journal keeps until the settings, the
    files or an earlier table change. A table comes back with those columns added. Its replies are
    passed with `chat`, the prompt that was answered, and `reply`, the text as it was generated.
    Failed and empty replies are passed over. With nothing to go `over`, the one item is None.

    An async function chooses its own keys: it gets `once` in place of the reader, and
    `await once(key, f)` gives `f(reader)`. It returns rows, calls `once` at most `calls` times, and
    is passed empty replies too.
    """
    weights = model if isinstance(model, Model) else plan.model(model)
    items = (
        _replies(over) if isinstance(over, Table) else as_items([None] if over is None else over)
    )
    earlier = [name for step in plan.steps if isinstance(step, Stage) for name in step.outputs]
    one_at_a_time = asyncio.Lock()

    async def once(key: Mapping[str, Any], reading: Callable[["Reader"], Row]) -> Row:
        async def make() -> Row:
            return reading(weights.reader)

        return await plan.run.journal.once(key, make)

    @cache
    def setting() -> str:
        """All that a function may have taken from the study around it."""
        assert plan.run.opened_under
        files = sorted(plan.run.opened_under.inputs.values())
        tables = sorted(input_digests([], map(plan.run.table_path, earlier)).values())
        return digest([written.name, plan.run.opened_under.settings, files, tables])

    async def rows_of(number: int, item: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(once, item)
        if isinstance(over, Table) and "text" in item and not item["reply"].strip():
            return {}
        # A table's rows are among the earlier tables, so their place names them.
        named = number if isinstance(over, Table) else [number, digest(repr(item))]
        key = {"read": setting(), "item": named, "model": await weights.identity()}
        return await _with_its_files(once, key, lambda reader: function(reader, item))

    async def work(numbered: tuple[int, Any]) -> Any:
        number, item = numbered
        # The model blocks the loop, so items that took turns would all finish at the very end.
        async with one_at_a_time:
            if not isinstance(over, Table):
                return await rows_of(number, item)
            keys = {key: item[key] for key in over.keys if key in item}
            try:
                return keys | await rows_of(number, item)
            except CallFailed as error:
                log.warning("%s has no reading: %s", item.get("problem", number), error)
                return keys

    written = plan.stage(
        name,
        work,
        Items(lambda: list(enumerate(items.load())), items.most, items.downloads),
        rows=items.most * calls,
        after=[over, *after] if isinstance(over, Table) else after,
        tables=[table or name],
        about=about or summary_of(function) or f"{weights.name} reads each text",
        models=[weights],
        reads_weights=True,
        cost=Cost(items.most * calls),
    )
    if not isinstance(over, Table):
        return written
    return over.transformed(lambda rows: _joined(rows, written, over))


def _replies(table: Table) -> Items:
    """The rows whose calls did not fail."""

    def load() -> list[Row]:
        rows = as_replies(table.read())
        if rows.empty:
            return []
        keys = [key for key in table.keys if key in rows]
        if not keys or rows.duplicated(keys).any():
            raise UserError(
                f"To be read, the rows of {table.name!r} must differ in {', '.join(table.keys)}. "
                "Give its stage the `keys` that name a row."
            )
        records = [row for row in rows.to_dict("records") if not row.get("failed")]
        return list(map(_with_call, records)) if "text" in rows else records

    return Items(load, table.most_rows)


def _with_call(row: Row) -> Row:
    has_chat = isinstance(row.get("chat"), str)
    chat = json.loads(row["chat"]) if has_chat else user_turn(row.get("question", ""))
    # RL's tables put `text` into one form for judges, and keep what the model wrote beside it.
    text = row["as_written"] if isinstance(row.get("as_written"), str) else row["text"]
    # A think tag that the template wrote is part of the prompt.
    reply = text.removeprefix(OPEN) if row.get("opened") else text
    return row | {"chat": chat, "reply": reply}


async def _with_its_files(once: Once, key: Row, function: Callable[["Reader"], Any]) -> Row:
    """The stored result that was made from the user's files as they are now, or else a new one.

    A key cannot hold a file that is opened only in a call. So each result records such files, and
    an edit of one leads to the next edition.
    """

    def make(reader: "Reader") -> Row:
        return {"row": _as_json(function(reader)), "reads": reads_so_far().model_dump(mode="json")}

    for edition in count():
        stored = await once(key | {"edition": edition}, make)
        reads, now = Reads.model_validate(stored["reads"]), reads_so_far().files
        if all((now.get(file) or digest_now(file)) == then for file, then in reads.files.items()):
            break
    inherit(reads)
    return stored["row"]


def _as_json(row: Any) -> Row:
    """With arrays and tensors as lists, as the journal would give them back."""

    def listed(value: Any) -> Any:
        if not hasattr(value, "tolist"):
            raise UserError(f"A reading holds {value!r:.40}. Give numbers, text and arrays.")
        return value.tolist()

    if not isinstance(row, Mapping):
        raise UserError(f"A reading gave {row!r:.40}. Return a row as a dict.")
    return json.loads(json.dumps(dict(row), default=listed))


def _joined(rows: pd.DataFrame, written: Table, table: Table) -> pd.DataFrame:
    readings, keys = written.read(), [key for key in table.keys if key in rows]
    if shared := sorted(set(rows.columns) & set(readings.columns) - set(keys)):
        raise UserError(f"{table.name!r} and {written.name!r} both have {shared[0]!r}. Rename it.")
    return rows if readings.empty else rows.merge(readings, how="left", on=keys)
