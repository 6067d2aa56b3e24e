"""Reasoning minus instruct: adjusted for length, at equal length, and in balance of roles."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from sotlab.plan.analysis import Analysis
from sotlab.plan.labels import LENGTH, spoken
from sotlab.stats.audit import AUDITED, prediction_powered
from sotlab.stats.bootstrap import Interval, bootstrap_sums
from sotlab.stats.contrasts import BY_LENGTH, follows_length
from sotlab.stats.equal_length import prevalence_in_excerpt
from sotlab.stats.finding import Finding
from sotlab.stats.missing import doubted_for_missing
from sotlab.stats.regression import coefficient
from sotlab.studies.traces.config import PairConfig
from sotlab.studies.traces.measures import Judged, values_by_model

BALANCES = (("ask", "give"), ("positive", "negative"))


@dataclass(frozen=True)
class Comparison:
    judged: Judged
    name: str
    pair: PairConfig

    def behaviour(self, label: str) -> list[Finding]:
        title, published = spoken(label), self.pair.published.get(label)
        paper = self.adjusted(
            f"prevalence.{label}", f"has_{label}", f"{title}, prevalence", published
        )
        matched = self._at_equal_length(label)
        # Prevalence saturates with length, so a line in log length can leave a false difference.
        paper = paper.doubted_unless(matched, "does not hold at equal length")
        rate = self.adjusted(f"rate.{label}", f"rate_{label}", f"{title}, per 1,000 words")
        return [paper, matched, rate]

    def adjusted(
        self, name: str, measure: str, description: str, published: float | None = None
    ) -> Finding:
        """The paper's regression: all models at once, with log length and problem effects."""
        traces = self.judged.traces
        others = pd.get_dummies(traces["model"], prefix="is").drop(
            columns=f"is_{self.pair.instruct}", errors="ignore"
        )
        ours = f"is_{self.pair.reasoning}"
        data = pd.concat([traces[["problem", LENGTH]], others], axis=1)
        shared = self._shared(traces.dropna(subset=[LENGTH, measure]))
        n, controls = (
            shared["problem"].nunique(),
            [LENGTH, *others.columns.drop(ours, errors="ignore")],
        )

        def regression(outcomes: pd.Series) -> Interval:
            if not n:
                return Interval(None, None, None, 0)
            rows = data.assign(outcome=outcomes)
            return replace(
                coefficient(rows, "outcome", ours, "problem", controls, ["problem"]), n=n
            )

        levels = self._levels(shared, measure)
        found = regression(traces[measure])
        finding = self._finding(name, found, [measure], description, levels, published)
        finding = self._audited(finding, traces.dropna(subset=LENGTH), measure, regression)
        return doubted_for_missing(finding, values_by_model(traces, measure, self.pair))

    def balances(self) -> Iterator[Finding]:
        """Jaccard: traces with both groups of roles, over traces with either."""
        for groups in (groups for groups in BALANCES if set(groups) <= set(self.judged.groups)):
            measures = [f"has_group_{group}" for group in groups]
            rows = self._shared(self.judged.traces.dropna(subset=measures))
            sums = np.zeros((rows["problem"].nunique(), 2, 2))  # [problems, model, both or either]
            shown = np.stack([rows[measures].all(axis=1), rows[measures].any(axis=1)], axis=1)
            side = (rows["model"] == self.pair.instruct).to_numpy(dtype=int)
            np.add.at(sums, (pd.factorize(rows["problem"])[0], side), shown)
            (found,) = bootstrap_sums(sums, lambda total: -np.diff(_jaccard(total), axis=1))
            levels = _jaccard(sums.sum(0)).tolist()
            description = f"Jaccard balance of {groups[0]} and {groups[1]}"
            name = f"balance.{'_'.join(groups)}"
            finding = self._finding(name, found, measures, description, levels)
            # A longer trace is likelier to show both groups, whatever its manner.
            is_length = follows_length(finding, *self._levels(rows, "words"))
            yield finding.doubted(BY_LENGTH if is_length else "")

    def _at_equal_length(self, label: str) -> Finding:
        """Of two traces on a problem, the longer is read in stretches as long as the shorter."""
        measure, rows = f"has_{label}", []

        def share(trace: dict[str, Any], excerpt: int, labeller: str) -> float:
            has = trace.get(labeller + measure, np.nan)
            if np.isnan(has) or not has:
                return has
            marked = np.asarray(trace[f"{labeller}span_label"], object) == label
            if not marked.any():  # The audit gave only counts.
                return np.nan
            places = np.asarray(trace[f"{labeller}span_word"])
            # Of several auditors, `has` is the share who marked it.
            authors = np.asarray(trace.get(f"{labeller}span_labeller", np.zeros(len(places))))
            return has * fmean(
                prevalence_in_excerpt(places[marked & (authors == author)], trace["words"], excerpt)
                for author in set(authors[marked])
            )

        for both in self._matched:
            if not any(np.isnan(trace[measure]) for trace in both):
                excerpt = min(trace["words"] for trace in both)
                for trace in both:
                    shares = (share(trace, excerpt, labeller) for labeller in ("", AUDITED))
                    rows.append((trace["problem"], trace["model"], *shares))
        data = pd.DataFrame(rows, columns=["problem", "model", "share", f"{AUDITED}share"])
        data["reasoning"] = data["model"] == self.pair.reasoning

        def regression(shares: pd.Series) -> Interval:
            rows = data.assign(share=shares)
            return coefficient(rows, "share", "reasoning", "problem", absorb=["problem"])

        description = f"{spoken(label)}, prevalence at equal length"
        levels, found = self._levels(data, "share"), regression(data["share"])
        finding = self._finding(f"equal_length.{label}", found, [measure], description, levels)
        finding = self._audited(finding, data, "share", regression)
        return doubted_for_missing(finding, values_by_model(self.judged.traces, measure, self.pair))

    def _audited(
        self,
        finding: Finding,
        rows: pd.DataFrame,
        measure: str,
        estimator: Callable[[pd.Series], Interval],
    ) -> Finding:
        audit = prediction_powered(rows, measure, "model", "problem", estimator)
        if audit is None:
            return finding
        corrected = self._shared(rows.assign(corrected=audit.outcomes).dropna(subset="corrected"))
        ours, theirs = (None if np.isnan(x) else x for x in self._levels(corrected, "corrected"))
        width, caveat = self.judged.audit_width, self.judged.audit_caveat
        return finding.corrected_by(audit, (ours, theirs), width, caveat)

    @cached_property
    def _matched(self) -> list[list[dict[str, Any]]]:
        grouped: dict[tuple[str, int], list[dict[str, Any]]] = {}
        for trace in self._own.to_dict("records"):
            grouped.setdefault((trace["problem"], trace["sample"]), []).append(trace)
        return [both for both in grouped.values() if len(both) == 2]

    @cached_property
    def _own(self) -> pd.DataFrame:
        return self.judged.of(self.pair.reasoning, self.pair.instruct)

    def _shared(self, traces: pd.DataFrame) -> pd.DataFrame:
        """The pair's rows, on the problems where both have one."""
        own = traces[traces["model"].isin([self.pair.reasoning, self.pair.instruct])]
        return own[own.groupby("problem")["model"].transform("nunique") == 2]

    def _levels(self, rows: pd.DataFrame, measure: str) -> list[float]:
        models = (self.pair.reasoning, self.pair.instruct)
        return [rows.loc[rows["model"] == model, measure].astype(float).mean() for model in models]

    def _finding(
        self,
        name: str,
        found: Interval,
        measures: list[str],
        description: str,
        levels: list[float],
        published: float | None = None,
    ) -> Finding:
        return self.judged.finding(
            f"{self.name}.{name}",
            found,
            self._own,
            measures,
            description=f"{description}: {self.pair.reasoning}",
            models=(self.pair.reasoning, self.pair.instruct),
            control=self.pair.instruct,
            published=published,
            levels=(None, None) if np.isnan(levels).any() else tuple(levels),
        )


def without_damaged(
    judged: Judged, pairs: Mapping[str, PairConfig], findings: Sequence[Finding]
) -> tuple[Analysis, dict[str, Finding]]:
    """The main comparisons again without the traces that are cut off or loop.

    Also returns each of them under the name that it has among the `findings`.
    """
    traces, before = judged.traces, {finding.name: finding for finding in findings}
    damaged = traces[["truncated", "unfinished", "loops"]].any(axis=1)
    intact = replace(judged, name=f"{judged.name}.intact", traces=traces[~damaged])
    again, checks = [], {}
    for name, pair in pairs.items():
        if not damaged[traces["model"].isin([pair.reasoning, pair.instruct])].any():
            continue
        for label in judged.codebook.labels:
            for finding in Comparison(intact, name, pair).behaviour(label):
                first = before[judged.name + finding.name.removeprefix(intact.name)]
                checks[first.name] = finding
                if label in judged.main_labels or first.excludes_zero != finding.excludes_zero:
                    again.append(finding)
    text = (
        f"{damaged.sum():,} of {len(traces):,} traces were cut off, stop in mid-sentence or loop. "
        "Here are the main behaviours without them, and any other whose verdict changes."
    )
    title = f"{judged.title}: without damaged traces"
    return Analysis(title, text, again, folded=True), checks


def _jaccard(sums: Any) -> Any:
    """Undefined, and not 0, where no trace shows either group."""
    return sums[..., 0] / np.where(sums[..., 1] > 0, sums[..., 1], np.nan)
