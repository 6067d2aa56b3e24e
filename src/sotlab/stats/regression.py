"""One coefficient of a linear model, with fixed effects and clustered errors, by pyfixest."""

import logging
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from sotlab.stats.bootstrap import Interval

_MIN_CLUSTERS = 5
_MIN_EFFECTIVE = 3
_NOISE = 1e-9


def coefficient(
    rows: pd.DataFrame,
    outcome: str,
    predictor: str,
    cluster: str,
    controls: Sequence[str] = (),
    absorb: Sequence[str] = (),
) -> Interval:
    """The predictor's coefficient, with errors clustered and the effects in `absorb` fixed.

    Rows with a missing value are left out, and `n` is the number of clusters that remain. There is
    no estimate where the predictor cannot be told apart from the other terms. In `absorb`, the
    effect with the most levels goes first.
    """
    # Under plain names, since a user's label need not be valid in a formula.
    numbers = {"y": outcome, **{f"z{i}": name for i, name in enumerate(controls)}, "x": predictor}
    groups = {"g": cluster, **{f"f{i}": name for i, name in enumerate(absorb)}}
    table = pd.DataFrame({key: rows[name].astype(float) for key, name in numbers.items()})
    table = table.assign(**{key: pd.factorize(rows[name])[0] for key, name in groups.items()})
    table, effects = _without_singletons(table.dropna(), list(groups)[1:]), list(groups)[1:]
    n = table["g"].nunique()
    if n < _MIN_CLUSTERS or not _varies(table, "x", effects):
        return Interval(None, None, None, n)
    if not _varies(table, "y", effects):
        return Interval(0.0, None, None, n)
    # Of collinear terms pyfixest drops the later, so the predictor comes last.
    terms = [name for name in list(numbers)[1:] if _varies(table, name, effects)]
    # It sweeps out several effects in an order that differs between processes, and so would the
    # last digits. Only the first is left to it.
    terms = [*(f"C({name})" for name in effects[1:]), *terms]
    formula = f"y ~ {' + '.join(terms)}" + (f" | {effects[0]}" if effects else "")
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            fit = _pyfixest().feols(formula, table, vcov={"CRV1": "g"}).tidy()
        except ValueError as refusal:
            if "collinear" not in str(refusal):
                raise
            return Interval(None, None, None, n)
    if "x" not in fit.index:
        return Interval(None, None, None, n)
    estimate, error = (float(fit.loc["x", key]) for key in ("Estimate", "Std. Error"))
    effective = _effective_clusters(table, effects)
    if not _NOISE < error < np.inf or effective < _MIN_EFFECTIVE:
        return Interval(estimate, None, None, n)
    # With every cluster weighing alike, this is pyfixest's own interval.
    error *= np.sqrt(effective / (effective - 1) * (n - 1) / n)
    t = stats.t(effective - 1)
    reach, p = float(error * t.ppf(0.975)), float(2 * t.sf(abs(estimate) / error))
    return Interval(estimate, estimate - reach, estimate + reach, n, p)


def _effective_clusters(table: pd.DataFrame, effects: Sequence[str]) -> float:
    """The number of equal clusters that the predictor's variation is worth.

    A slope on a rare behaviour rests on the few clusters that show it.
    """
    x = table["x"] - table["x"].mean()
    for key in effects:
        x = x - x.groupby(table[key]).transform("mean")
    weights = (x**2).groupby(table["g"]).sum()
    return float(weights.sum() ** 2 / (weights**2).sum())


def _without_singletons(table: pd.DataFrame, effects: Sequence[str]) -> pd.DataFrame:
    """The rows that share every fixed effect with another. The rest must not count towards `n`."""
    while True:
        shared = np.all([table.duplicated(name, keep=False) for name in effects] or [True], axis=0)
        if shared.all():
            return table
        table = table[shared]


def _varies(table: pd.DataFrame, name: str, effects: Sequence[str]) -> bool:
    """Whether the column varies at all, and within the levels of each fixed effect."""
    spreads = [table[name].std(), *(table.groupby(key)[name].std().max() for key in effects)]
    return all(spread > _NOISE for spread in spreads)


def _pyfixest() -> Any:
    """pyfixest, whose import would turn on every library's log if the root had no handler."""
    guard, root = logging.NullHandler(), logging.getLogger()
    root.addHandler(guard)
    try:
        return import_module("pyfixest")
    finally:
        root.removeHandler(guard)
