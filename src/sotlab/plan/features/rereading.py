"""Replies are read again, for their perplexity and for the features that they drew."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from sotlab.engines.calls import Request
from sotlab.engines.config import Sampling
from sotlab.engines.steering import Probe, Steering
from sotlab.features.gates import open_in_reply
from sotlab.features.hooks import sink_norm, steered_layer
from sotlab.plan import reading
from sotlab.plan.features.autointerp import feature_classes
from sotlab.plan.features.lab import FeatureLab
from sotlab.plan.tables import Items, Table
from sotlab.runs.hashing import digest

if TYPE_CHECKING:
    from sotlab.engines.reader import Reader

Row = dict[str, Any]
_OWN_TEXT_MARGIN = 1.0  # Nats a token.
_BY_ORDER = "by_order"
"""Marks a journalled reading that may be judged by its word order, and not by its loss alone."""


def reread(
    lab: FeatureLab,
    replies: Table,
    name: str,
    table: str = "",
    *,
    feature: Callable[[], Mapping[str, Any]] | None = None,
    steering: Callable[[str, str], Steering | None] = lambda _arm, _problem: None,
    explanations: Table | None = None,
) -> Table:
    """The table with each reply's `log_perplexity` under the plain model, and if it is `garbled`.

    Its rows must come from `answer`. Given the row of a `feature`, that feature's SAE also reads
    each reply under the `steering` of its arm and problem, for `coverage_` and `entropy_` of all
    features and of each class in the `explanations`.
    """
    features = _FeatureReading(lab, feature, steering, explanations) if feature else None
    limit = cache(lambda: _unusual_loss(lab))

    def by_problem() -> list[list[Row]]:
        rows = replies.read().drop(columns="text")
        return [group.to_dict("records") for _, group in rows[~rows["failed"]].groupby("problem")]

    async def read_reply(once: reading.Once, row: Row) -> Row:
        from sotlab.features.replay import log_perplexity
        from sotlab.features.word_order import order_gain

        request = Request(lab.config.as_prompt(row["prompt"]), Sampling(), prefill=row["prefill"])
        prompt, reply = lab.model.reader.chat.render(request, None).ids, row["token_ids"].tolist()

        def with_order(figures: Row) -> Row:
            """Only an unusual reply is worth shuffling, and the limit may change between runs."""
            if figures["log_perplexity"] <= limit() or "order_gain" in figures:
                return figures
            return figures | {"order_gain": order_gain(lab.model.reader.model(), prompt, reply)}

        def read(reader: "Reader") -> Row:
            if features:
                figures = features.read(reader, row, prompt, reply)
            else:
                figures = {"log_perplexity": log_perplexity(reader.model(), prompt, reply)}
            return with_order(figures) | {_BY_ORDER: True}

        key = {"replay": await lab.model.identity(), "ids": digest([prompt, reply])}
        figures = await once(key | (features.key(row) if features else {}), read)
        if _BY_ORDER in figures:
            figures = with_order(figures)
        return {column: row[column] for column in replies.keys} | {"order_gain": None} | figures

    async def read_problem(once: reading.Once, rows: list[Row]) -> list[Row]:
        return _with_verdicts([await read_reply(once, row) for row in rows], limit())

    about = "the plain model reads each reply, to tell word salad from text"
    if features:
        about += ", and the SAE reads it under its own steering"
    problems = Items(by_problem, replies.most_rows)
    readings = reading.read(
        lab.plan, problems, lab.model, read_problem, name=name, table=table, about=about
    )

    def joined(rows: pd.DataFrame) -> pd.DataFrame:
        if (figures := readings.read()).empty:  # Every call failed.
            return rows.assign(log_perplexity=float("nan"))
        return rows.merge(figures, how="left", on=list(replies.keys))

    return replies.transformed(joined)


def _unusual_loss(lab: FeatureLab) -> float:
    """The loss per token above which a reply may be word salad: that of the search's sound text."""
    if lab.config.direction:
        loss = lab.candidates()["loss"].iloc[0]
    else:
        loss = lab.plan.table("saes").read()["loss"].iloc[0]
    # A model's own text is the most predictable of all, so sound text may well be above it.
    is_own_text = lab.config.direction or lab.corpus.has_own
    return float(loss) + _OWN_TEXT_MARGIN if is_own_text else float(loss)


def _with_verdicts(readings: Sequence[Row], limit: float) -> list[Row]:
    """The readings of one problem's replies, each with whether it is `garbled`.

    Readings that were stored with only their loss are judged by it, since another verdict could
    change the run's choice and so void its generations. All arms of a problem are judged alike.
    """
    from sotlab.features.word_order import is_salad

    by_order, rows = all(_BY_ORDER in figures for figures in readings), []
    for figures in readings:
        loss = figures["log_perplexity"]
        garbled = loss > limit and (not by_order or is_salad(loss, figures["order_gain"]))
        rows.append({k: v for k, v in figures.items() if k != _BY_ORDER} | {"garbled": garbled})
    return rows


@dataclass
class _FeatureReading:
    """How the SAE of a chosen feature reads a reply."""

    lab: FeatureLab
    feature: Callable[[], Mapping[str, Any]]
    steering: Callable[[str, str], Steering | None]
    explanations: Table | None

    def key(self, row: Row) -> Row:
        """What the reading depends on, beside the model and the tokens."""
        steering = self.steering(row["arm"], row["problem"])
        return {"sae": self._identity, "steering": steering.identity if steering else None}

    def read(self, reader: "Reader", row: Row, prompt: list[int], reply: list[int]) -> Row:
        from sotlab.features.replay import replay

        feature, steering = self.feature(), self.steering(row["arm"], row["problem"])
        is_steered = []
        if steering and isinstance(steering.when, Probe):
            is_steered = row["token_steered"].tolist()  # Only the engine knew where it fired.
        elif steering:
            asked = self.lab.config.as_prompt(row["prompt"])
            is_steered = open_in_reply([steering.gate], reader.chat, asked, reply).tolist()
        return replay(
            model=reader.model(),
            sae=self.lab.bench(feature["sae"]).sae,
            layer=steered_layer(feature["hook"]),
            sink_norm=sink_norm(feature["median_norm"]),
            prompt_ids=prompt,
            reply_ids=reply,
            steering=steering,
            is_steered=is_steered,
            classes=self._classes,
        )

    @cached_property
    def _classes(self) -> dict[str, list[int]]:
        every = list(range(self.lab.bench(self.feature()["sae"]).sae.cfg.d_sae))
        explained = feature_classes(self.explanations.read()) if self.explanations else {}
        return {"all": every, **explained}

    @cached_property
    def _identity(self) -> str:
        return digest([self.lab.bench(self.feature()["sae"]).identity, self._classes])
