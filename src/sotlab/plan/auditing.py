"""A study's audit: a seeded sample of its traces, labelled again by a strong judge or by people."""

import logging
from collections import Counter, defaultdict
from itertools import chain
from typing import Any

import pandas as pd

from sotlab.errors import UserError
from sotlab.judging.codebook import Codebook
from sotlab.judging.judgement import Judgement, LabelledSpan, count_words, judged_parts
from sotlab.judging.labelled import Labelled, text_digest
from sotlab.judging.llm.cost import Lengths, judging_cost
from sotlab.judging.panel import seat
from sotlab.judging.references import from_labels
from sotlab.plan.config import AuditConfig
from sotlab.plan.core import PlanCore
from sotlab.plan.labels import answered, to_row
from sotlab.plan.tables import Items, Table
from sotlab.plan.verdicts import Audit
from sotlab.runs.hashing import derive_seed

log = logging.getLogger(__name__)


def audit_order(table: Table, seed: int) -> pd.DataFrame:
    """The table's traces in a seeded order, any head of which is a random sample.

    Problems come in random order, each with one trace of every arm, shuffled. Further samples
    of a problem come only after every problem has had its turn.
    """
    traces = answered(table)
    keys = [[str(key) for key in row] for row in traces[list(table.keys)].itertuples(index=False)]
    ranks = pd.DataFrame(
        {
            "problem": [derive_seed("audit", seed, str(name)) for name in traces["problem"]],
            "trace": [derive_seed("audit", seed, *key) for key in keys],
        },
        traces.index,
    )
    # A trace's turn is its place among the samples of its problem and arm.
    cells = [traces[key] for key in table.keys if key != "sample"]
    ranks["turn"] = ranks["trace"].groupby(cells).rank(method="first")
    return traces.loc[ranks.sort_values(["turn", "problem", "trace"]).index]


def add_audit(plan: PlanCore, table: Table, codebook: Codebook, lengths: Lengths) -> Audit | None:
    """The table's audit, if the experiment has one. All judges of a table share its stage."""
    config: AuditConfig | None = plan.config.audit
    if table.name in plan.audits:
        return plan.audits[table.name][1]
    audit = None
    if config:
        name = f"audit-{len(plan.audits) + 1}" if plan.audits else "audit"
        add = _ask_judge if config.judge else _read_file
        audit = Audit(config, codebook, table, add(plan, name, table, config, codebook, lengths))
    plan.audits[table.name] = table, audit
    return audit


def _ask_judge(
    plan: PlanCore,
    name: str,
    table: Table,
    config: AuditConfig,
    codebook: Codebook,
    lengths: Lengths,
) -> Table:
    """The stage in which a strong judge labels the head of the audit's order."""
    assert config.judge
    seated = seat(config.judge, codebook, plan.run.journal, plan.seed, plan.model)

    def sample() -> list[tuple[int, dict[str, Any]]]:
        return list(enumerate(audit_order(table, plan.seed)[: config.traces].to_dict("records")))

    async def label(item: tuple[int, dict[str, Any]]) -> dict[str, Any]:
        return _row(table, codebook, *item, await seated.judge(item[1]["text"]))

    replies = sum(count for count, _ in lengths)
    mean_length = sum(count * size for count, size in lengths) // max(replies, 1)
    return plan.stage(
        name,
        label,
        Items(sample, config.traces),
        about=f"{config.judge.description} labels {config.traces:,} of the traces again",
        models=seated.models,
        cost=judging_cost(config.judge, codebook, [(min(config.traces, replies), mean_length)]),
    )


def _read_file(
    plan: PlanCore, name: str, table: Table, config: AuditConfig, codebook: Codebook, _: Lengths
) -> Table:
    """The stage that finds, by its text, the trace of each row in a file of labels."""
    assert config.labels
    reference = from_labels(config.labels, codebook, [], None)  # A bad file shows in a dry run.

    def match() -> list[dict[str, Any]]:
        waiting = _by_text(reference.traces)
        first_with: dict[str, tuple[int, dict[str, Any]]] = {}
        matched: list[tuple[int, dict[str, Any], Labelled]] = []
        for place, trace in enumerate(audit_order(table, plan.seed).to_dict("records")):
            if len(matched) == len(reference.traces):
                break
            if same := waiting.get(text := text_digest(trace["text"])):
                first_with.setdefault(text, (place, trace))
                matched += [(place, trace, labelled) for labelled in same.pop(0)]
        # A text that the file has more often than the run was labelled by several people.
        for text, first_match in first_with.items():
            matched += [(*first_match, labelled) for labelled in chain(*waiting[text])]
        if not matched:
            raise UserError(
                f"{config.labels}: none of its texts is a trace of this run. Draw the sample with "
                f"`sotlab judge sample {plan.run.path}`."
            )
        if left := len(reference.traces) - len(matched):
            log.warning("%s: %d of its texts are not traces of this run.", config.labels, left)
        return [
            _row(table, codebook, place, trace | {"text": labelled.text}, _as_judgement(labelled))
            for place, trace, labelled in matched
        ]

    return plan.stage(name, match, about=f"the labels in {config.labels} are matched to the traces")


def _by_text(rows: list[Labelled]) -> dict[str, list[list[Labelled]]]:
    """By text, the traces that have it, each as its labellers' rows.

    Two traces may have one text. Their rows then differ in id, or repeat one labeller's task.
    """
    traces: dict[str, dict[tuple[str, int], list[Labelled]]] = defaultdict(dict)
    repeats: Counter[tuple[Any, ...]] = Counter()
    for row in rows:
        text = text_digest(row.text)
        task = (text, row.name, row.labeller, frozenset(row.counts))
        traces[text].setdefault((row.name, repeats[task]), []).append(row)
        repeats[task] += 1
    return {text: list(by_name.values()) for text, by_name in traces.items()}


def _as_judgement(trace: Labelled) -> Judgement:
    spans = [LabelledSpan(*trace.units[index], name) for index, name in sorted(trace.marks or ())]
    words = count_words(trace.text, judged_parts(trace.text))
    return Judgement(words, dict(trace.counts), None, spans)


def _row(
    table: Table, codebook: Codebook, place: int, trace: dict[str, Any], verdict: Judgement
) -> dict[str, Any]:
    """One labeller's verdict as a row. A label that they did not look for has no count."""
    named = {key: trace[key] for key in table.keys}
    unlabelled = {f"count_{label}": None for label in codebook.labels}
    drawn = {"place": place, "digest": text_digest(trace["text"])}
    return named | drawn | unlabelled | to_row(trace["text"], verdict)
