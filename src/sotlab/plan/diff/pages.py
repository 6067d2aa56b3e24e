"""A diff's sections: where the KL lies, the shift, the features and the checkpoints."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sotlab.plan.analysis import Analysis
from sotlab.plan.diff import wording
from sotlab.plan.diff.config import REPLY
from sotlab.plan.diff.texts import Subject
from sotlab.plan.diff.totals import ALL, CHOOSING, HELD_OUT, Totals, at_step, shift_file, shown
from sotlab.plan.replies import as_replies
from sotlab.plan.tables import Table
from sotlab.plan.transcripts import BY_TOKEN, EDGES, viewer
from sotlab.report.views import Curve, Grid, Series, View
from sotlab.stats.bootstrap import Interval, bootstrap_sums
from sotlab.stats.contrasts import flag_counts, spoken
from sotlab.stats.finding import Finding

_SHOWN_TOKENS, _LEAST_SHOWN = 15, 0.001
_MOST_VARIANCE_LOST = 0.05
_KL_MEANS = (
    "How far the trained model's prediction of this token was from the base model's, in nats."
)
_AUTHORS = {
    "file": "the replies in the file of prompts",
    "trained": "replies by the trained model",
    "base": "replies by the base model",
}


@dataclass(frozen=True)
class Pages:
    """The sections of a finished diff, from its tables."""

    subject: Subject
    replies: Table
    """The texts, with the last checkpoint's KL and any judge's labels."""
    totals: Totals

    def sections(self) -> Iterator[Analysis]:
        yield self._divergence()
        if self.replies.verdicts:
            yield self._labels()
        yield self._shift()
        if self.subject.config.sae:
            yield self._features()
        if len(self.subject.models.checkpoints) > 1:
            yield self._checkpoints()

    @cached_property
    def _all_rows(self) -> pd.DataFrame:
        return as_replies(self.replies.read())

    @cached_property
    def _rows(self) -> pd.DataFrame:
        return self._all_rows[self._all_rows["block"] >= 0]

    @cached_property
    def _gates(self) -> pd.DataFrame:
        return self.totals.gates.read()

    @cached_property
    def _shifts(self) -> pd.DataFrame:
        return self.totals.shifts.read()

    def _divergence(self) -> Analysis:
        rows, models = self._rows, self.subject.models
        mean = _mean_kl(rows)
        counts = {
            "replies": len(self._all_rows),
            **flag_counts(self._all_rows, ["failed", "truncated"]),
        }
        counts["missing"] = len(self._all_rows) - len(rows) - counts["failed"]
        findings = [
            Finding.of(
                "kl",
                "KL from the base model, in nats a token: trained",
                mean,
                unit="problem",
                control="the base model itself",
                levels=(mean.estimate, 0.0),
                counts=counts,
            ).model_copy(update={"planned": bool(mean.estimate)})
        ]
        text = (
            f"{models.trained.name} and its base, {models.base.name}, both read "
            f"{_AUTHORS[self.subject.author]}: {len(rows):,} of them, with "
            f"{int(rows['kl_tokens'].sum()):,} tokens. KL(trained ‖ base) is taken over the whole "
            f"vocabulary in the place of each token, and its mean is {mean.estimate:.3g} nats."
        )
        reasons = self._all_rows["unread"][self._all_rows["unread"] != ""].value_counts()
        warnings = [
            f"{count:,} replies are left out, which {why}." for why, count in reasons.items()
        ]
        if any(model.config.dtype == "int8" for model in (models.base, models.trained)):
            warnings.append("int8 rounds each model in its own way, which counts as a difference.")
        views: list[View] = []
        if mean.estimate:
            text += (
                " If the change were spread evenly, any choice of tokens would hold the same share "
                "of the KL as of the tokens. The findings on gates are from held-out problems, "
                "which had no part in finding them."
            )
            by_gate = list(self._gate_findings())
            findings = [*by_gate[:1], *findings, *by_gate[1:]]
            wording.tell_of_kl(self.subject.plan)
            views = [self._preceding_tokens(), self._gate_shares()]
        else:
            warnings.append("The KL is exactly zero: the two models agree at every token.")
        views.append(self._viewer())
        return Analysis("Where the models differ", text, findings, views, warnings)

    def _gate_findings(self) -> Iterator[Finding]:
        rows = self._rows[self._rows["held_out"]]
        if rows.empty:
            return
        kl, tokens = np.stack(rows["kl_by_gate"]), np.stack(rows["tokens_by_gate"])
        others = self._gates[self._gates["gate"] != REPLY].sort_values("excess", ascending=False)
        for rank, gate in enumerate(others.itertuples()):
            if tokens[:, gate.Index].any():
                name, words = f"kl_share.{gate.gate}", f"Share of the KL after {gate.places}"
                finding = _share(name, words, rows, kl[:, gate.Index], tokens[:, gate.Index])
                if rank == 0:
                    wording.tell_of_gate(self.subject.plan, name, gate.places)
                yield finding.model_copy(update={"planned": rank == 0})

    def _preceding_tokens(self) -> Grid:
        tokens = self.totals.preceding_tokens.records()[:_SHOWN_TOKENS]
        least = _LEAST_SHOWN * self._rows["kl"].sum()
        rows = [
            [shown(row["token"]), *self._shares(row["kl"], row["tokens"])]
            for row in tokens
            if row["excess"] > least
        ]
        title = "By preceding token, on all problems. The largest excess of KL comes first"
        return Grid(title=title, columns=["After", *_SHARE_COLUMNS], rows=rows)

    def _gate_shares(self) -> Grid:
        kl, tokens = self._rows["kl_by_gate"].sum(), self._rows["tokens_by_gate"].sum()
        rows = [
            [gate.places, gate.gate, *self._shares(kl[gate.Index], tokens[gate.Index])]
            for gate in self._gates.itertuples()
            if tokens[gate.Index] and gate.gate != REPLY
        ]
        columns = ["After", "Gate", *_SHARE_COLUMNS]
        return Grid(title="By gate, on all problems", columns=columns, rows=rows)

    def _shares(self, kl: float, tokens: int) -> list[str]:
        shares = kl / self._rows["kl"].sum(), tokens / self._rows["kl_tokens"].sum()
        return [*(f"{share:.1%}" for share in shares), f"{kl / tokens:.3g}", f"{tokens:,}"]

    def _viewer(self) -> View:
        rows = self._all_rows.copy()
        rounded = rows.pop("kl_by_token").map(_rounded, na_action="ignore")
        rows = rows.assign(**{f"KL{BY_TOKEN}": rounded, f"KL{EDGES}": rows["edges"]})
        rows = rows.drop(columns=["token_edges", "prompt_ids", "reply_ids"], errors="ignore")
        title, verdicts = "The replies, shaded by KL", self.replies.verdicts
        shaded = viewer(self.subject.plan, title, rows, verdicts=verdicts)
        # A judge's highlights would hide the shading, until a reader asks for them.
        return shaded.model_copy(update={"probes": {"KL": _KL_MEANS}, "shown_first": []})

    def _labels(self) -> Analysis:
        verdicts, findings = self.replies.verdicts, []
        assert verdicts
        for label in verdicts.codebook.labels:
            has_verdict = self._rows[f"count_{label}"].notna() & (self._rows["edges"].map(len) > 0)
            rows = self._rows[has_verdict]
            sums = np.array([_in_spans(row, label) for row in rows.itertuples()]).reshape(-1, 2)
            if sums[:, 1].any() and rows["kl"].any():
                counts = {"replies": len(self._rows), "unjudged": len(self._rows) - len(rows)}
                words = f"Share of the KL in “{spoken(label)}”"
                finding = _share(
                    f"kl_share.label.{label}", words, rows, sums[:, 0], sums[:, 1], counts
                )
                findings.append(finding.judge_doubted(verdicts.caveat))
        text = (
            f"The KL at the tokens of the sentences that {verdicts.config.description} labelled, "
            "on all problems."
        )
        if not findings:
            text += " There is none to show: no sentence has a label, or the KL is zero."
        warnings = verdicts.warnings(self._rows) if findings else []
        return Analysis("The KL by label", text, findings, warnings=warnings, folded=not findings)

    def _shift(self) -> Analysis:
        shifts = at_step(self._shifts, self.subject.models.last_step)
        sizes, agreements, files = [], [], []
        for gate in self._gates.itertuples():
            by_side = dict(list(shifts[shifts["gate"] == gate.gate].groupby("problems")))
            if (rows := by_side.get(ALL)) is None:
                continue
            layers, relative = rows["layer"].tolist(), rows["norm"] / rows["stream_norm"]
            sizes.append(Series(name=_in_legend(gate), x=layers, y=relative.tolist()))
            if {CHOOSING, HELD_OUT} <= by_side.keys() and rows["norm"].any():
                pairs = zip(by_side[CHOOSING]["vector"], by_side[HELD_OUT]["vector"], strict=True)
                cosines = [_cosine(*pair) for pair in pairs]
                agreements.append(Series(name=_in_legend(gate), x=layers, y=cosines))
            path, tokens = shift_file(self.totals, gate.gate), rows["tokens"].iloc[0]
            files.append([gate.places, f"{tokens:,}", str(path), _as_yaml(gate.settings)])
        views: list[View] = [
            Curve(
                title="The size of the shift",
                x_label="layer",
                y_label="share of the stream's mean norm",
                series=sizes,
            )
        ]
        if agreements:
            title = "Is it the same on the held-out problems as on the others?"
            views.append(Curve(title=title, x_label="layer", y_label="cosine", series=agreements))
        columns = ["At", "Tokens", "File in the run folder", "Its gate, to steer with"]
        views.append(Grid(title="The shifts as vector files", columns=columns, rows=files))
        text = (
            "A shift is the mean of the trained model's residual stream minus the base model's, at "
            "a gate's tokens. One that is only noise has a cosine near 0 between two sets of "
            "problems. A dose of 1 in the unit raw adds the shift itself. Add it at one layer, "
            "since each layer's shift takes in those before it."
        )
        return Analysis("The shift of the residual stream", text, views=views)

    def _features(self) -> Analysis:
        config, fit = self.subject.config.sae, self.totals.sae_fit.read().set_index("model")
        assert config
        base, trained = fit["explained_variance"]
        figures = (
            f"it explains {trained:.1%} of its stream's variance, and {base:.1%} of the base's"
        )
        least = config.least_explained_variance
        fits = trained >= base - _MOST_VARIANCE_LOST and (least is None or trained >= least)
        text = "The features whose mean activation on the replies changed most."
        warnings = []
        if fits:
            text += f" The SAE fits the trained model: {figures}."
        else:
            warnings.append(
                f"The SAE does not fit the trained model: {figures}. Its features may mean "
                "something else there."
            )
        cells = [[model, f"{share:.3f}", f"{l0:.1f}"] for model, share, l0 in fit.itertuples()]
        columns = ["Model", "Explained variance", "Active features a token"]
        views: list[View] = [Grid(title="The SAE's fit", columns=columns, rows=cells)]
        features = self.totals.features.records()
        for direction in ("rose", "fell"):
            rows = [
                [
                    str(row["feature"]),
                    *(f"{row[model]:.3g}" for model in ("base", "trained")),
                    f"{row[f'{direction}_in']:.0%}",
                    "  …  ".join(row["contexts"]),
                ]
                for row in features
                if row["direction"] == direction
            ]
            columns = ["Feature", "Base", "Trained", f"Replies in which it {direction}"]
            columns.append(f"Where it {direction} most")
            if rows:
                views.append(
                    Grid(title=f"The features that {direction}", columns=columns, rows=rows)
                )
        return Analysis("The SAE's features", text, views=views, warnings=warnings)

    def _checkpoints(self) -> Analysis:
        kl = self.totals.kl.read().rename(columns={"tokens": "kl_tokens"})
        by_step = {float(step): rows for step, rows in kl.groupby("step")}
        steps = list(by_step)
        means = Series.of("KL", steps, list(map(_mean_kl, by_step.values())))
        shares, sizes = [], []
        for gate in self._gates.itertuples():
            shifts = self._shifts[
                (self._shifts["gate"] == gate.gate) & (self._shifts["problems"] == ALL)
            ]
            if shifts.empty:
                continue
            last = shifts[shifts["layer"] == shifts["layer"].max()]
            relative = (last["norm"] / last["stream_norm"]).tolist()
            sizes.append(Series(name=_in_legend(gate), x=steps, y=relative))
            if gate.gate != REPLY:
                parts = [
                    rows["kl_by_gate"].sum()[gate.Index] / rows["kl"].sum()
                    if rows["kl"].any()
                    else None
                    for rows in by_step.values()
                ]
                shares.append(Series(name=_in_legend(gate), x=steps, y=parts))
        plots = {
            "KL from the base model": ("nats a token", [means]),
            "The KL after each gate": ("share of the KL", shares),
            "The size of the shift in the last layer": ("share of the stream's mean norm", sizes),
        }
        views = [
            Curve(title=title, x_label="step", y_label=y_label, series=series)
            for title, (y_label, series) in plots.items()
            if series
        ]
        first_folder = shift_file(self.totals, REPLY, int(steps[0])).parent
        text = (
            "Each checkpoint read the same replies, with the gates that were found in the last. "
            f"The earlier ones' shifts are in {first_folder} and the folders beside it."
        )
        return Analysis("Over training", text, views=views)


_SHARE_COLUMNS = ["Share of the KL", "Share of the tokens", "Nats a token", "Tokens"]


def _by_problem(rows: pd.DataFrame, *columns: Any) -> NDArray[np.float64]:
    """[problems, columns]: the sums of each column over a problem's replies."""
    values = pd.DataFrame(np.column_stack(columns).astype(float))
    return values.groupby(rows["problem"].to_numpy()).sum().to_numpy()


def _mean_kl(rows: pd.DataFrame) -> Interval:
    sums = _by_problem(rows, rows["kl"], rows["kl_tokens"])
    return bootstrap_sums(sums, lambda totals: totals[:, :1] / totals[:, 1:])[0]


def _share(
    name: str,
    description: str,
    rows: pd.DataFrame,
    kl: Any,
    tokens: Any,
    counts: dict[str, int] | None = None,
) -> Finding:
    """The share of the rows' KL that some of their tokens hold, against their share of tokens."""

    def shares(totals: Any) -> Any:
        with np.errstate(invalid="ignore"):
            of_kl, of_tokens = (totals[:, :2] / totals[:, 2:]).T
        return np.column_stack([of_kl - of_tokens, of_kl, of_tokens])

    sums = _by_problem(rows, kl, tokens, rows["kl"], rows["kl_tokens"])
    difference, of_kl, of_tokens = bootstrap_sums(sums, shares)
    if difference.estimate is None:
        of_tokens = replace(of_tokens, estimate=None)
    return Finding.of(
        name,
        description,
        difference,
        unit="problem",
        control="their share of the tokens",
        levels=(of_kl.estimate, of_tokens.estimate),
        is_share=True,
        counts=counts or {"replies": len(rows)},
    )


def _in_spans(row: Any, label: str) -> tuple[float, int]:
    """The KL at a reply's tokens that overlap a span with that label, and their number."""
    is_labelled = np.asarray(row.span_label) == label
    if not np.any(is_labelled):
        return 0.0, 0
    starts, ends = row.span_start[is_labelled, None], row.span_end[is_labelled, None]
    inside = ((row.edges[:-1] < ends) & (starts < row.edges[1:])).any(0)
    return float(row.kl_by_token[inside].sum(dtype=float)), int(inside.sum())


def _in_legend(gate: Any) -> str:
    """A row of the table `gates` in few letters: its name, or the token that was found."""
    return gate.places if gate.is_found else gate.gate


def _rounded(values: NDArray[np.float32]) -> list[float]:
    return [float(f"{value:.3g}") for value in values.tolist()]


def _cosine(first: NDArray[np.float32], second: NDArray[np.float32]) -> float | None:
    lengths = float(np.linalg.norm(first) * np.linalg.norm(second))
    return float(first @ second) / lengths if lengths else None


def _as_yaml(settings: str) -> str:
    keys = json.loads(settings) or {"tokens": "generated"}
    return ", ".join(f"{key}: {json.dumps(value)}".replace('"', "") for key, value in keys.items())
