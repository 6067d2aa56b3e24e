"""How far two raters agree. A measure that the data leave undefined is None."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sotlab.stats.bootstrap import bootstrap_sums

Ends = tuple[float, float] | None
"""The low and the high end of a 95% interval."""
_SCORES = ("f1", "precision", "recall")


def f1(both: int, only_first: int, only_second: int) -> float | None:
    """The F1 score of two raters, from the items that both and that only one of them marked."""
    marked = 2 * both + only_first + only_second
    return 2 * both / marked if marked else None


def score_intervals(tables: NDArray[Any]) -> tuple[list[dict[str, Ends]], Ends]:
    """Each label's intervals for F1, precision and recall, and that of the labels' mean F1.

    tables: [clusters, labels, (both, missed, extra)].
    """
    scored = tables.sum((0, 2)) > 0
    if not scored.any():
        return [dict.fromkeys(_SCORES) for _ in scored], None

    def scores(sums: Any) -> Any:
        both, missed, extra = np.moveaxis(sums, -1, 0)
        with np.errstate(invalid="ignore"):
            by_score = both / np.stack([both + (missed + extra) / 2, both + extra, both + missed])
        # The last column is the mean F1 of the labels that either rater used.
        return np.column_stack([*by_score, by_score[0][:, scored].mean(1)])

    *ends, of_mean = (
        None
        if interval.low is None or interval.high is None
        else (max(interval.low, 0), min(interval.high, 1))
        for interval in bootstrap_sums(tables.astype(float), scores)
    )
    # The ends come a score at a time, each for every label.
    labels = len(scored)
    return [dict(zip(_SCORES, ends[i::labels], strict=True)) for i in range(labels)], of_mean


def kappa(both: int, only_first: int, only_second: int, neither: int) -> float | None:
    """Cohen's kappa, for one label on a set of sentences."""
    from statsmodels.stats.inter_rater import cohens_kappa

    if not (only_first or only_second or (both and neither)):
        return None
    table = [[both, only_first], [only_second, neither]]
    return float(cohens_kappa(np.array(table), return_results=False))


def icc_3_1(ratings: ArrayLike) -> float | None:
    """Consistency of single raters (Shrout and Fleiss, 1979). ratings: [items, raters].

    It is blind to one rater counting a constant amount more than another.
    """
    table = np.asarray(ratings, dtype=float)
    if len(table) < 3:
        return None
    items, raters = table.shape
    between = raters * table.mean(1).var(ddof=1)
    residuals = table - table.mean(1, keepdims=True) - table.mean(0) + table.mean()
    error = np.square(residuals).sum() / ((items - 1) * (raters - 1))
    total = between + (raters - 1) * error
    return float((between - error) / total) if total > 1e-12 else None
