"""The study's estimators: differences between two arms, and associations within one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import fmean
from typing import Any, Self

import numpy as np
import pandas as pd

from sotlab import Curve, Finding, Interval, JudgeConfig, Series, Table, cluster_mean
from sotlab.judging.codebook import Codebook
from sotlab.stats.audit import AUDITED, prediction_powered
from sotlab.stats.bootstrap import bootstrap_sums
from sotlab.stats.contrasts import BY_LENGTH, LENGTH, follows_length, reply_counts, spoken
from sotlab.stats.equal_length import prevalence_in_excerpt
from sotlab.stats.mediation import mediate
from sotlab.stats.missing import doubted_for_missing
from sotlab.stats.regression import coefficient
from sotlab.studies.traces.config import PairConfig

Pairs = Mapping[str, PairConfig]

_BALANCES = (("ask", "give"), ("positive", "negative"))
_DIFFICULTIES = {
    "complexity": ("the judge's complexity, from 1 to 7", "a problem one point easier"),
    "error_rate": ("the control models' error rate", "problems that they all solve"),
}
"""Each measure of difficulty in words, with what a slope on it is a difference from."""
_PATHS = {
    "total": "Total",
    "direct": "Direct",
    "first": "Through social behaviours alone",
    "both": "Through social, then cognitive behaviours",
    "second": "Through cognitive behaviours alone",
    "controls": "Through length",
}
_CURVE_STEPS = 4


@dataclass(frozen=True)
class Judged:
    """The traces with one judge's labels."""

    name: str
    config: JudgeConfig
    codebook: Codebook
    """Only the labels that this judge gave."""
    traces: pd.DataFrame
    """A row for every trace. A measure is NaN where the trace or its verdict is missing."""
    groups: list[str]
    """The groups of which it gave every label."""
    audit_width: float | None
    audit_caveat: str = ""

    @classmethod
    def read(cls, name: str, labelled: Table, complexity: Table) -> Self:
        """From the judge's tables of labels and of each problem's complexity."""
        assert labelled.verdicts
        codebook, audit = labelled.verdicts.codebook, labelled.verdicts.audit
        traces = labelled.read().drop(columns=["text", "question", "chat"], errors="ignore")
        # A trained judge has nulls for what it never learned, and a failure says that it failed.
        answered = traces[traces["failures"] == "[]"]
        labels = {
            key: label
            for key, label in codebook.labels.items()
            if answered.empty or answered[f"count_{key}"].count()
        }
        groups = dict.fromkeys(label.group for label in labels.values())
        return cls(
            name=name,
            config=labelled.verdicts.config,
            codebook=codebook.model_copy(update={"labels": labels}),
            traces=traces.merge(complexity.read(), on="problem", how="left"),
            groups=[group for group in groups if set(codebook.group(group)) <= labels.keys()],
            audit_width=audit.config.width if audit else None,
            audit_caveat=audit.caveat if audit else "",
        )

    @property
    def title(self) -> str:
        """The judge's name in the report."""
        return f"{self.name} (lexical proxy)" if self.config.kind == "cues" else self.name

    @property
    def main_labels(self) -> list[str]:
        """The conversational labels if it gave them all, and otherwise all that it gave."""
        has_group = "conversational" in self.groups
        return self.codebook.group("conversational") if has_group else list(self.codebook.labels)

    def of(self, *arms: str) -> pd.DataFrame:
        """The traces of those arms."""
        return self.traces[self.traces["arm"].isin(arms)]

    def finding(
        self,
        name: str,
        interval: Interval,
        rows: pd.DataFrame,
        measures: Sequence[str],
        description: str,
        arms: Sequence[str] = (),
        measured: Sequence[str] = (),
        **fields: Any,
    ) -> Finding:
        """A finding that rests on the judge's `measures`, and on any other columns in `measured`.

        `rows` are the traces that should have been in it, and `arms` any two that it compares.
        """
        count = partial(
            reply_counts, judged=measures, flags=("failed", "truncated"), measured=measured
        )
        return Finding.of(
            f"{self.name}.{name}",
            description,
            interval,
            unit="problem",
            arms={arm: count(rows[rows["arm"] == arm]) for arm in arms},
            counts=count(rows),
            **fields,
        )


def scorable(traces: pd.DataFrame) -> pd.DataFrame:
    """The traces that should have a score: all of those on a problem where any should."""
    is_due = traces["correct"].notna() | (traces["failed"] & (traces["benchmark"] != "ifeval"))
    return traces[is_due.groupby(traces["problem"]).transform("any")]


def _values_by_arm(rows: pd.DataFrame, column: str, pair: PairConfig) -> dict[str, pd.Series]:
    """The column for each of the pair's arms, indexed by problem."""
    return {arm: rows[rows["arm"] == arm].set_index("problem")[column] for arm in pair.both}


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
        return doubted_for_missing(finding, _values_by_arm(traces, measure, self.pair))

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
        return doubted_for_missing(finding, _values_by_arm(self.judged.traces, measure, self.pair))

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


def _by_difficulty(judged: Judged, pairs: Pairs) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each tested arm and measure of difficulty, with the arm's traces that have that measure."""
    tested = dict.fromkeys(pair.arm for pair in pairs.values())
    # Errors are those of the other arms, so that no trace helps to set its own difficulty.
    others = judged.traces[~judged.traces["arm"].isin(tested)]
    errors = 1 - others.groupby("problem")["correct"].mean()
    for arm in tested:
        rows = judged.of(arm)
        rows = rows.assign(error_rate=rows["problem"].map(errors))
        for measure in _DIFFICULTIES:
            if len(rated := rows.dropna(subset=measure)):
                yield arm, measure, rated


def difficulty_findings(judged: Judged, pairs: Pairs) -> Iterator[Finding]:
    """The slope of each main label's rate on difficulty, adjusted for log length."""
    for arm, measure, rows in _by_difficulty(judged, pairs):
        words, control = _DIFFICULTIES[measure]
        for label in judged.main_labels:
            yield judged.finding(
                f"difficulty.{measure}.{arm}.{label}",
                coefficient(rows, f"rate_{label}", measure, "problem", [LENGTH]),
                rows,
                [f"rate_{label}"],
                description=f"{spoken(label)} per 1,000 words, on {words}: {arm}",
                control=control,
            )


def difficulty_curves(judged: Judged, pairs: Pairs) -> list[Curve]:
    """The main group's raw rate against each measure of difficulty, with a line for each arm."""
    group = judged.codebook.labels[judged.main_labels[0]].group
    if group not in judged.groups:
        return []
    lines: dict[str, list[Series]] = {}
    for arm, measure, rows in _by_difficulty(judged, pairs):
        steps = (rows[measure].astype(float) * _CURVE_STEPS).round() / _CURVE_STEPS
        levels = {
            step: cluster_mean(at_step[f"rate_group_{group}"], at_step["problem"])
            for step, at_step in rows.groupby(steps)
        }
        lines.setdefault(measure, []).append(Series.of(arm, list(levels), list(levels.values())))
    title = f"{spoken(group)} behaviours per 1,000 words"
    return [
        Curve(title=title, x_label=_DIFFICULTIES[measure][0], y_label=title, series=series)
        for measure, series in lines.items()
    ]


def correctness_findings(judged: Judged) -> Iterator[Finding]:
    """The slope of accuracy on each label's rate, within a problem.

    It is among an arm's samples on the problem if there are several, and otherwise across arms.
    """
    rows = judged.traces.dropna(subset="correct")
    if rows.empty:
        return
    rows = rows.assign(cell=rows.groupby(["problem", "arm"]).ngroup())
    has_samples = rows["cell"].duplicated().any()
    absorb = ["cell"] if has_samples else ["problem", "arm"]
    for label in dict.fromkeys([*judged.main_labels, *judged.codebook.group("cognitive")]):
        yield judged.finding(
            f"correctness.{label}",
            coefficient(rows, "correct", f"rate_{label}", "problem", [LENGTH], absorb),
            rows,
            [f"rate_{label}"],
            description=f"Accuracy, for one more {spoken(label).lower()} per 1,000 words",
            control=f"{'the same model' if has_samples else 'other models'} on the same problem",
        )


def mediation_findings(judged: Judged, pairs: Pairs) -> Iterator[Finding]:
    """Each arm's advantage in accuracy, split into paths through length and behaviours."""
    social = [f"rate_group_{group}" for group in judged.groups if group != "cognitive"]
    cognitive = [f"rate_{label}" for label in judged.codebook.group("cognitive")]
    unused = ([] if social else ["first", "both"]) + ([] if cognitive else ["both", "second"])
    for name, pair in pairs.items():
        due = scorable(judged.of(*pair.both))
        rows = due.dropna(subset="correct")
        if rows.empty:
            continue
        rows = rows.assign(tested=rows["arm"] == pair.arm)
        paths = mediate(rows, "tested", social, cognitive, "correct", "problem", [LENGTH])
        for path, interval in paths.items():
            if path in unused:
                continue
            finding = judged.finding(
                f"{name}.mediation.{path}",
                interval,
                due,
                social + cognitive,
                description=f"{_PATHS[path]}: accuracy of {pair.arm}",
                arms=pair.both,
                measured=["correct"],
                control=pair.control,
            )
            yield doubted_for_missing(finding, _values_by_arm(due, "correct", pair))
