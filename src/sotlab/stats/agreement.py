"""How far two raters agree. A measure that the data leave undefined is None."""

import numpy as np
from numpy.typing import ArrayLike


def f1(both: int, only_first: int, only_second: int) -> float | None:
    marked = 2 * both + only_first + only_second
    return 2 * both / marked if marked else None


def kappa(both: int, only_first: int, only_second: int, neither: int) -> float | None:
    """Cohen's, for one label on a set of sentences."""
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
