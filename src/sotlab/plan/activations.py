"""A stage in which a model reads finished replies again, for its residual stream."""

import asyncio
import json
import logging
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from sotlab.engines.calls import user_turn
from sotlab.engines.config import ModelConfig
from sotlab.engines.steering import Probe
from sotlab.errors import CallFailed, UserError
from sotlab.plan.interventions import ProbeConfig
from sotlab.plan.replies import as_replies
from sotlab.plan.tables import Items, Table
from sotlab.plan.tokens import token_edges
from sotlab.plan.transcripts import BY_TOKEN, EDGES
from sotlab.runs.stages import Cost
from sotlab.text.reasoning import OPEN

if TYPE_CHECKING:
    from sotlab.engines.reader import Reader
    from sotlab.plan.plan import Plan


log = logging.getLogger(__name__)


def read_probes(
    plan: "Plan",
    table: Table,
    model: ModelConfig | str,
    probes: Mapping[str, Probe | ProbeConfig],
    *,
    name: str = "activations",
) -> Table:
    """The table with `NAME_mean` and `NAME_peak` for each probe, over the tokens of each reply.

    The model, which need not be the author, reads the prompt and the reply unsteered. Each
    token's value is in `NAME_by_token`, and its place in the text in `NAME_edges`.
    """
    reading, one_at_a_time = plan.model(model), asyncio.Lock()

    @cache
    def resolved() -> dict[str, Probe]:
        return {label: _one_probe(label, probe) for label, probe in probes.items()}

    async def read(row: dict[str, Any]) -> dict[str, Any]:
        prompt = json.loads(row["chat"]) if "chat" in row else user_turn(row["question"])
        text = row["text"].removeprefix(OPEN) if row.get("opened") else row["text"]
        call = {"read": [prompt, text], "model": await reading.identity()}
        call["probes"] = {label: probe.identity for label, probe in resolved().items()}

        async def make() -> dict[str, Any]:
            return _readings(reading.reader, prompt, text, resolved())

        keys = {key: row[key] for key in table.keys}
        # The model blocks the loop, so rows that took turns would all finish at the very end.
        async with one_at_a_time:
            try:
                found = await plan.run.journal.once(call, make)
            except CallFailed as error:
                log.warning("%s has no reading: %s", row["problem"], error)
                return keys
        if edges := found.get("edges"):  # An earlier release's journal has none.
            places = np.array(edges, np.int32) + len(row["text"]) - len(text)
            keys |= {label + EDGES: places for label in probes}
        return keys | {name: value for name, value in found.items() if name != "edges"}

    def replies() -> list[dict[str, Any]]:
        rows = as_replies(table.read()).to_dict("records")
        return [row for row in rows if row["text"].removeprefix(OPEN).strip()]

    readings = plan.stage(
        name,
        read,
        Items(replies, table.most_rows),
        about=f"{reading.name} reads each reply for {', '.join(probes)}",
        models=[reading],
        reads_weights=True,
        cost=Cost(table.most_rows),
    )
    kinds = ("_mean", "_peak", BY_TOKEN, EDGES)
    columns = [*table.keys, *(label + kind for label in probes for kind in kinds)]
    return table.joining(
        lambda rows: rows.merge(
            readings.read().reindex(columns=columns), how="left", on=list(table.keys)
        )
    )


def _one_probe(label: str, probe: Probe | ProbeConfig) -> Probe:
    found = [probe] if isinstance(probe, Probe) else probe.probes()
    if len(found) != 1:
        raise UserError(f"The probe {label!r} has {len(found)} layers. Give it one.")
    return found[0]


def _readings(
    reader: "Reader", prompt: Any, text: str, probes: Mapping[str, Probe]
) -> dict[str, Any]:
    streams = reader.stream(prompt, text, layers=[probe.layer for probe in probes.values()])
    ids = reader.encode(prompt, text)[1]
    found: dict[str, Any] = {"edges": token_edges(reader.chat.tokenizer, ids, text)}
    for label, probe in probes.items():
        stream = streams[probe.layer][-len(ids) :]  # [reply's tokens, width]
        probe.check_fits(reader.files.depth, stream.shape[1])
        values = stream @ probe.vector + probe.bias
        if probe.threshold is not None:
            values = np.where(values > probe.threshold, values, 0)
        found |= {f"{label}_mean": float(values.mean()), f"{label}_peak": float(values.max())}
        found[label + BY_TOKEN] = [float(f"{value:.5g}") for value in values]
    return found
