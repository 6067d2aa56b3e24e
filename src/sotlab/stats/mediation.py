"""How much of a treatment's association with an outcome runs through mediators.

Products of least-squares coefficients, within clusters, with a bootstrap over clusters. The
mediators are observed and not set, so a common cause would give the same figures.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sotlab.stats.bootstrap import Interval, bootstrap_sums

PATHS = ("total", "direct", "first", "both", "second", "controls")
"""`first` runs through the first mediators only, and `both` through them and then the second."""


def mediate(
    replies: pd.DataFrame,
    treatment: str,
    first: Sequence[str],
    second: Sequence[str],
    outcome: str,
    cluster: str,
    controls: Sequence[str] = (),
) -> dict[str, Interval]:
    """The treatment's effect on the outcome along each of `PATHS`, within clusters.

    The `first` mediators may act on the `second`. The direct effect and the indirect ones add up
    to the total.
    """
    columns = [treatment, *controls, *first, *second, outcome]
    table = replies[columns].astype(float).dropna()
    clusters = replies.loc[table.index, cluster]
    compared = table.groupby(clusters)[treatment].transform("nunique") > 1
    table, clusters = table[compared], clusters[compared]
    n = clusters.nunique()
    # A resample holds about two thirds of the clusters, and must still settle every term.
    if n < 2 * len(columns):
        return dict.fromkeys(PATHS, Interval(None, None, None, n))
    # Taking off each cluster's mean gives it a fixed effect. A constant column is scaled to zero.
    within = table - table.groupby(clusters).transform("mean")
    scale = np.where(within.std() > 1e-9, within.std(), np.inf)
    rows = (group.to_numpy() / scale for _, group in within.groupby(clusters))
    # Least squares needs only these cross products, so a resample is a weighted sum of them.
    products = np.stack([block.T @ block for block in rows])  # [clusters, columns, columns]
    first_at, second_at = 1 + len(controls), 1 + len(controls) + len(first)
    outcome_at = len(columns) - 1
    unit = 0.0 if np.isinf(scale[outcome_at]) else scale[outcome_at] / scale[0]

    def paths(sums: Any) -> Any:
        def fit(predictors: int, targets: slice) -> Any:
            inverse = np.linalg.pinv(sums[:, :predictors, :predictors], 1e-10, hermitian=True)
            return inverse @ sums[:, :predictors, targets]  # [draws, predictors, targets]

        to_first, to_second = (
            fit(first_at, slice(first_at, second_at))[:, 0],
            fit(second_at, slice(second_at, outcome_at)),
        )
        to_outcome = fit(outcome_at, slice(outcome_at, None))[..., 0]
        through_first = np.einsum("df,dfs->ds", to_first, to_second[:, first_at:])
        # In the order of `PATHS`, from `direct` to `second`. What is left is the controls' path.
        effects = [
            to_outcome[:, 0],
            (to_first * to_outcome[:, first_at:second_at]).sum(1),
            (through_first * to_outcome[:, second_at:]).sum(1),
            (to_second[:, 0] * to_outcome[:, second_at:]).sum(1),
        ]
        total = fit(1, slice(outcome_at, None))[:, 0, 0]
        # Where the treatment is a mix of the other terms, no share of it can be told apart.
        ranks = [
            np.linalg.matrix_rank(sums[:, k:outcome_at, k:outcome_at], 1e-8, hermitian=True)
            for k in (0, 1)
        ]
        known = (ranks[0] > ranks[1])[:, None]
        return np.where(
            known, unit * np.stack([total, *effects, total - sum(effects)], axis=1), np.nan
        )

    return dict(zip(PATHS, bootstrap_sums(products, paths), strict=True))
