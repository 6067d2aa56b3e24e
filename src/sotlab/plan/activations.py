"""A stage in which a model reads finished replies again, for its residual stream."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sotlab.engines.config import ModelConfig
from sotlab.engines.steering import Probe
from sotlab.errors import UserError
from sotlab.plan.core import PlanCore
from sotlab.plan.directions import ProbeConfig
from sotlab.plan.reading import Once, read
from sotlab.plan.tables import Table
from sotlab.plan.tokens import token_edges
from sotlab.plan.transcripts import BY_TOKEN, EDGES
from sotlab.text.reasoning import OPEN

if TYPE_CHECKING:
    from sotlab.engines.reader import Reader


def read_probes(
    plan: PlanCore,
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
    weights = plan.model(model)

    @cache
    def resolved() -> dict[str, Probe]:
        return {label: _one_probe(label, probe) for label, probe in probes.items()}

    async def probe_reply(once: Once, row: dict[str, Any]) -> dict[str, Any]:
        prompt, text = row["chat"], row["reply"]
        if not text.strip():
            return {}
        key = {"read": [prompt, text], "model": await weights.identity()}
        key["probes"] = {label: probe.identity for label, probe in resolved().items()}
        readings = dict(await once(key, lambda reader: _readings(reader, prompt, text, resolved())))
        edges = readings.pop("edges", None)
        if edges and row["text"].endswith(text):
            # The row's text may start with a think tag that belonged to the prompt.
            places = np.array(edges, np.int32) + len(row["text"]) - len(text)
            readings |= {label + EDGES: places for label in probes}
        return readings

    def with_every_column(rows: pd.DataFrame) -> pd.DataFrame:
        """Even if no reply could be read."""
        columns = [label + kind for label in probes for kind in ("_mean", "_peak", BY_TOKEN, EDGES)]
        return rows.assign(**{column: np.nan for column in columns if column not in rows})

    about = f"{weights.name} reads each reply for {', '.join(probes)}"
    probed = read(plan, table, weights, probe_reply, name=name, about=about)
    return probed.transformed(with_every_column)


def _one_probe(label: str, probe: Probe | ProbeConfig) -> Probe:
    by_layer = [probe] if isinstance(probe, Probe) else probe.probes()
    if len(by_layer) != 1:
        raise UserError(f"The probe {label!r} has {len(by_layer)} layers. Give it one.")
    return by_layer[0]


def _readings(
    reader: "Reader", prompt: Any, text: str, probes: Mapping[str, Probe]
) -> dict[str, Any]:
    # A table that does not say which replies were `opened` still has the prompt's think tag.
    tag = OPEN if text.startswith(OPEN) and reader.encode(prompt, "")[0].opened_think else ""
    text = text.removeprefix(tag)
    if not text:
        return {}
    streams = reader.stream(prompt, text, layers=[probe.layer for probe in probes.values()])
    ids = reader.encode(prompt, text)[1]
    edges = token_edges(reader.chat.tokenizer, ids, text) or []
    readings: dict[str, Any] = {"edges": [edge + len(tag) for edge in edges]}
    for label, probe in probes.items():
        stream = streams[probe.layer][-len(ids) :]  # [reply's tokens, width]
        probe.check_fits(reader.files.depth, stream.shape[1])
        values = stream @ probe.vector + probe.bias
        if probe.threshold is not None:
            values = np.where(values > probe.threshold, values, 0)
        readings |= {f"{label}_mean": float(values.mean()), f"{label}_peak": float(values.max())}
        readings[label + BY_TOKEN] = [float(f"{value:.5g}") for value in values]
    return readings
