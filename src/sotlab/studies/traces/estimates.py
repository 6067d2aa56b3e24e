"""How much more of a behaviour one arm shows than its control, allowing for length."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from sotlab import Finding, Interval
from sotlab.stats.audit import AUDITED, prediction_powered
from sotlab.stats.bootstrap import bootstrap_sums
from sotlab.stats.contrasts import BY_LENGTH, LENGTH, follows_length, spoken
from sotlab.stats.equal_length import prevalence_in_excerpt
from sotlab.stats.missing import doubted_for_missing
from sotlab.stats.regression import coefficient
from sotlab.studies.traces.config import PairConfig
from sotlab.studies.traces.judged import Judged, values_by_arm

_BALANCES = (("ask", "give"), ("positive", "negative"))


@dataclass(frozen=True)
class Comparison:
    """An arm minus its control: adjusted for length, at equal length, and in balance of roles."""

    judged: Judged
    name: str
    pair: PairConfig

    def behaviour(self, label: str) -> list[Finding]:
        """A label's prevalence as the paper has it, the same at equal length, and its rate."""
        title, published = spoken(label), self.pair.published.get(label)
        prevalence = self.adjusted(
            f"prevalence.{label}", f"has_{label}", f"{title}, prevalence", published
        )
        matched = self._at_equal_length(label)
        # Prevalence saturates with length, so a line in log length can leave a false difference.
        prevalence = prevalence.doubted_unless(matched, "does not hold at equal length")
        rate = self.adjusted(f"rate.{label}", f"rate_{label}", f"{title}, per 1,000 words")
        return [prevalence, matched, rate]

    def adjusted(
        self, name: str, measure: str, description: str, published: float | None = None
    ) -> Finding:
        """The paper's regression: all models at once, with log length and problem effects."""
        traces = self.judged.traces
        # With the control's indicator left out, each coefficient is a difference from it.
        indicators = pd.get_dummies(traces["arm"], prefix="is").drop(
            columns=f"is_{self.pair.control}", errors="ignore"
        )
        tested = f"is_{self.pair.arm}"
        covariates = [LENGTH, *indicators.columns.drop(tested, errors="ignore")]
        predictors = pd.concat([traces[["problem", LENGTH]], indicators], axis=1)
        shared = self._shared(traces.dropna(subset=[LENGTH, measure]))
        problems = shared["problem"].nunique()

        def regression(outcomes: pd.Series) -> Interval:
            if not problems:
                return Interval(None, None, None, 0)
            rows = predictors.assign(outcome=outcomes)
            interval = coefficient(rows, "outcome", tested, "problem", covariates, ["problem"])
            return replace(interval, n=problems)

        levels, interval = self._levels(shared, measure), regression(traces[measure])
        finding = self._finding(name, interval, [measure], description, levels, published)
        finding = self._audited(finding, traces.dropna(subset=LENGTH), measure, regression)
        return doubted_for_missing(finding, values_by_arm(traces, measure, self.pair))

    def balances(self) -> Iterator[Finding]:
        """Jaccard balance: traces with both groups of roles, over traces with either."""
        for groups in _BALANCES:
            if not set(groups) <= set(self.judged.groups):
                continue
            measures = [f"has_group_{group}" for group in groups]
            rows = self._shared(self.judged.traces.dropna(subset=measures))
            sums = np.zeros((rows["problem"].nunique(), 2, 2))  # [problems, arm, both or either]
            shown = np.stack([rows[measures].all(axis=1), rows[measures].any(axis=1)], axis=1)
            side = (rows["arm"] == self.pair.control).to_numpy(dtype=int)
            np.add.at(sums, (pd.factorize(rows["problem"])[0], side), shown)
            (interval,) = bootstrap_sums(sums, lambda total: -np.diff(_jaccard(total), axis=1))
            levels = _jaccard(sums.sum(0)).tolist()
            description = f"Jaccard balance of {groups[0]} and {groups[1]}"
            name = f"balance.{'_'.join(groups)}"
            finding = self._finding(name, interval, measures, description, levels)
            # A longer trace is likelier to show both groups, whatever its manner.
            is_length = follows_length(finding, *self._levels(rows, "words"))
            yield finding.doubted(BY_LENGTH if is_length else "")

    def _at_equal_length(self, label: str) -> Finding:
        """Of two traces on a problem, the longer is read in stretches as long as the shorter."""
        measure, rows = f"has_{label}", []
        for both in self._matched:
            if not any(np.isnan(trace[measure]) for trace in both):
                excerpt = min(trace["words"] for trace in both)
                for trace in both:
                    shares = (_share(trace, label, excerpt, prefix) for prefix in ("", AUDITED))
                    rows.append((trace["problem"], trace["arm"], *shares))
        excerpts = pd.DataFrame(rows, columns=["problem", "arm", "share", f"{AUDITED}share"])
        excerpts["tested"] = excerpts["arm"] == self.pair.arm

        def regression(shares: pd.Series) -> Interval:
            rows = excerpts.assign(share=shares)
            return coefficient(rows, "share", "tested", "problem", absorb=["problem"])

        description = f"{spoken(label)}, prevalence at equal length"
        levels, interval = self._levels(excerpts, "share"), regression(excerpts["share"])
        finding = self._finding(f"equal_length.{label}", interval, [measure], description, levels)
        finding = self._audited(finding, excerpts, "share", regression)
        return doubted_for_missing(finding, values_by_arm(self.judged.traces, measure, self.pair))

    def _audited(
        self,
        finding: Finding,
        rows: pd.DataFrame,
        measure: str,
        estimator: Callable[[pd.Series], Interval],
    ) -> Finding:
        """The finding with its audited twin, if the run has an audit."""
        audit = prediction_powered(rows, measure, "arm", "problem", estimator)
        if audit is None:
            return finding
        corrected = self._shared(rows.assign(corrected=audit.outcomes).dropna(subset="corrected"))
        means = self._levels(corrected, "corrected")
        level, control_level = (None if np.isnan(mean) else mean for mean in means)
        width, caveat = self.judged.audit_width, self.judged.audit_caveat
        return finding.corrected_by(audit, (level, control_level), width, caveat)

    @cached_property
    def _matched(self) -> list[list[dict[str, Any]]]:
        """The two arms' traces of each problem and sample that both have."""
        grouped: dict[tuple[str, int], list[dict[str, Any]]] = {}
        for trace in self._traces.to_dict("records"):
            grouped.setdefault((trace["problem"], trace["sample"]), []).append(trace)
        return [both for both in grouped.values() if len(both) == 2]

    @cached_property
    def _traces(self) -> pd.DataFrame:
        return self.judged.of(*self.pair.both)

    def _shared(self, traces: pd.DataFrame) -> pd.DataFrame:
        """The pair's rows, on the problems where both arms have one."""
        rows = traces[traces["arm"].isin(self.pair.both)]
        return rows[rows.groupby("problem")["arm"].transform("nunique") == 2]

    def _levels(self, rows: pd.DataFrame, measure: str) -> list[float]:
        return [
            rows.loc[rows["arm"] == arm, measure].astype(float).mean() for arm in self.pair.both
        ]

    def _finding(
        self,
        name: str,
        interval: Interval,
        measures: list[str],
        description: str,
        levels: list[float],
        published: float | None = None,
    ) -> Finding:
        return self.judged.finding(
            f"{self.name}.{name}",
            interval,
            self._traces,
            measures,
            description=f"{description}: {self.pair.arm}",
            arms=self.pair.both,
            control=self.pair.control,
            published=published,
            levels=(None, None) if np.isnan(levels).any() else tuple(levels),
        )


def _share(trace: dict[str, Any], label: str, excerpt: int, prefix: str) -> float:
    """The share of a trace's excerpts with the label, by the judge or (with a prefix) the audit."""
    has = trace.get(f"{prefix}has_{label}", np.nan)
    if np.isnan(has) or not has:
        return has
    is_marked = np.asarray(trace[f"{prefix}span_label"], object) == label
    if not is_marked.any():  # The audit gave only counts.
        return np.nan
    places = np.asarray(trace[f"{prefix}span_word"])
    # Of several auditors, `has` is the share who marked it.
    authors = np.asarray(trace.get(f"{prefix}span_labeller", np.zeros(len(places))))
    return has * fmean(
        prevalence_in_excerpt(places[is_marked & (authors == author)], trace["words"], excerpt)
        for author in set(authors[is_marked])
    )


def _jaccard(sums: Any) -> Any:
    """Both over either. It is undefined, and not 0, where no trace shows either group."""
    return sums[..., 0] / np.where(sums[..., 1] > 0, sums[..., 1], np.nan)
