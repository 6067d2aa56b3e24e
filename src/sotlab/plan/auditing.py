"""A study's audit: a seeded sample of its traces, labelled again by a strong judge or by people."""

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import pandas as pd

from sotlab.errors import UserError
from sotlab.judging.codebook import Codebook
from sotlab.judging.config import JudgeConfig
from sotlab.judging.judgement import Judgement, LabelledSpan, count_words, judged_parts
from sotlab.judging.labelled import Labelled, text_digest
from sotlab.judging.llm.cost import Lengths, judging_cost
from sotlab.judging.panel import seat
from sotlab.judging.references import from_labels
from sotlab.plan.config import AuditConfig
from sotlab.plan.labels import answered, to_row, with_measures
from sotlab.plan.tables import Items, Table
from sotlab.runs.hashing import derive_seed
from sotlab.stats.audit import AUDITED

if TYPE_CHECKING:
    from sotlab.plan.plan import Plan

log = logging.getLogger(__name__)

_MOST_FAILED = 0.05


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
    cells = [traces[key] for key in table.keys if key != "sample"]
    ranks["turn"] = ranks["trace"].groupby(cells).rank(method="first")
    return traces.loc[ranks.sort_values(["turn", "problem", "trace"]).index]


@dataclass(frozen=True)
class Audit:
    """The better labeller's verdicts on a table."""

    config: AuditConfig
    codebook: Codebook
    table: Table
    labels: Table

    @cached_property
    def rows(self) -> pd.DataFrame:
        """One for each trace and labeller."""
        return self.labels.read()

    def joined(self, traces: pd.DataFrame, judge: JudgeConfig) -> pd.DataFrame:
        """That judge's traces, with an `audited_` column beside each measure."""
        self._check_independent_of(judge)
        keys = list(self.table.keys)
        measures = _pooled(self.rows, keys, self.codebook).add_prefix(AUDITED)
        return traces.merge(measures.reset_index(), on=keys, how="left")

    @cached_property
    def caveat(self) -> str:
        """For every finding that it corrects. Empty if its traces are a random sample."""
        doubts = []
        if self.rows["place"].max() + 1 > 1.1 * self.rows["place"].nunique():
            doubts.append("the audited traces are not the sample that `sotlab judge sample` draws")
        if (failed := self.rows["failures"].ne("[]").mean()) > _MOST_FAILED:
            doubts.append(f"the audit's judge failed on {failed:.0%} of its traces")
        return "; ".join(doubts)

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if failed := int(self.rows["failures"].ne("[]").sum()):
            warnings.append(f"The audit's judge failed on {failed:,} of {len(self.rows):,} traces.")
        if self.caveat:
            warnings.append(f"No corrected finding is clear, since {self.caveat}.")
        return warnings

    def _check_independent_of(self, judge: JudgeConfig) -> None:
        """A judge errs least on what it learned from, so an audit of that would hide its errors."""
        if not judge.trained:
            return
        from sotlab.judging.trained.card import Card

        learned = set(Card.read(judge.trained).learned_texts)
        share = self.rows["digest"].isin(learned).mean()
        by_chance = len(learned) / len(answered(self.table))
        if share > 2 * by_chance + 0.1:
            raise UserError(
                f"{judge.trained} was trained on {share:.0%} of the audited traces, so the audit "
                "would hide its errors. Draw a fresh sample with `sotlab judge sample RUN`."
            )


def _pooled(rows: pd.DataFrame, keys: list[str], codebook: Codebook) -> pd.DataFrame:
    """Each trace's measures, as means over the labellers who looked for the label.

    Their spans are joined, and `span_labeller` numbers the labeller of each.
    """
    measured = "^(?:count|has|rate)_|^voices$|^diversity_"
    each = with_measures(rows, codebook).set_index(keys)
    means = (
        each.filter(regex=f"{measured}|^words$").astype(float).groupby(keys, dropna=False).mean()
    )
    # Different people may have looked for the labels of one group.
    together = with_measures(means.filter(regex="^count_|^words$"), codebook)
    spans = each.groupby(keys, dropna=False).agg(
        span_label=("span_label", lambda given: list(chain(*given))),
        span_word=("span_word", lambda given: list(chain(*given))),
        span_labeller=("span_word", lambda given: [n for n, g in enumerate(given) for _ in g]),
    )
    return means.fillna(together).filter(regex=measured).join(spans)


def add_audit(plan: "Plan", table: Table, codebook: Codebook, lengths: Lengths) -> Audit | None:
    """One stage for a table, however many judges read it."""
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
    plan: "Plan", name: str, table: Table, config: AuditConfig, codebook: Codebook, lengths: Lengths
) -> Table:
    assert config.judge
    seated = seat(config.judge, codebook, plan.run.journal, plan.seed, plan.model)

    def sample() -> list[tuple[int, dict[str, Any]]]:
        return list(enumerate(audit_order(table, plan.seed)[: config.traces].to_dict("records")))

    async def label(item: tuple[int, dict[str, Any]]) -> dict[str, Any]:
        return _row(table, codebook, *item, await seated.judge(item[1]["text"]))

    every = sum(count for count, _ in lengths)
    mean_length = sum(count * size for count, size in lengths) // max(every, 1)
    return plan.stage(
        name,
        label,
        Items(sample, config.traces),
        about=f"{config.judge.description} labels {config.traces:,} of the traces again",
        models=seated.models,
        cost=judging_cost(config.judge, codebook, [(min(config.traces, every), mean_length)]),
    )


def _read_file(
    plan: "Plan", name: str, table: Table, config: AuditConfig, codebook: Codebook, _: Lengths
) -> Table:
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
        for text, found in first_with.items():
            matched += [(*found, labelled) for labelled in chain(*waiting[text])]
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
    return {text: list(found.values()) for text, found in traces.items()}


def _as_judgement(trace: Labelled) -> Judgement:
    spans = [LabelledSpan(*trace.units[index], name) for index, name in sorted(trace.marks or ())]
    words = count_words(trace.text, judged_parts(trace.text))
    return Judgement(words, dict(trace.counts), None, spans)


def _row(
    table: Table, codebook: Codebook, place: int, trace: dict[str, Any], verdict: Judgement
) -> dict[str, Any]:
    named = {key: trace[key] for key in table.keys}
    unlabelled = {f"count_{label}": None for label in codebook.labels}
    drawn = {"place": place, "digest": text_digest(trace["text"])}
    return named | drawn | unlabelled | to_row(trace["text"], verdict)
