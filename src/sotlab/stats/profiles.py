"""How alike the members of a group behave, and how alike they would look by chance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

Matrix = NDArray[np.float64]
_SHUFFLES = 200


def similarity(profiles: Matrix) -> float:
    """The mean cosine over pairs of profiles, [members, flags], leaving out those of all zeros."""
    norms = np.linalg.norm(profiles, axis=1)
    units = profiles[norms > 0] / norms[norms > 0, None]
    return (
        float((units @ units.T)[np.triu_indices(len(units), 1)].mean())
        if len(units) > 1
        else np.nan
    )


def profiles_of(flags: Matrix, authors: ArrayLike) -> Matrix:
    """Each author's rates, in sorted order. flags: [messages, flags]"""
    names = np.asarray(authors)
    whose = (np.unique(names)[:, None] == names).astype(float)
    return whose @ flags / whose.sum(1, keepdims=True)


def shuffled_similarity(flags: Matrix, authors: ArrayLike) -> float:
    """The similarity with the same messages dealt out to the authors at random.

    It is the level to compare with, since a few messages each never give a cosine of 1.
    """
    rng, codes = np.random.default_rng(0), np.unique(np.asarray(authors), return_inverse=True)[1]
    cosines = np.array(
        [similarity(profiles_of(flags, rng.permutation(codes))) for _ in range(_SHUFFLES)]
    )
    return float(np.nanmean(cosines)) if np.isfinite(cosines).any() else np.nan


def across_runs(profiles: Matrix, runs: ArrayLike, members: ArrayLike) -> Matrix:
    """The mean cosine between different members of different runs, as one value for each run.

    They are the jackknife's pseudo-values, in the runs' sorted order: their mean is the estimate,
    and they vary as independent runs would, though every pair of runs went into it.
    """
    norms = np.linalg.norm(profiles, axis=1)
    units, names = profiles / np.where(norms, norms, np.inf)[:, None], np.asarray(members)
    pairs = np.outer(norms > 0, norms > 0) & (names[:, None] != names)
    whose = (np.unique(runs)[:, None] == np.asarray(runs)).astype(float)  # [runs, profiles]
    sums, counts = (whose @ by_profile @ whose.T for by_profile in (units @ units.T * pairs, pairs))
    used = (counts > 0) & ~np.eye(len(whose), dtype=bool)
    means = np.divide(sums, counts, out=np.zeros_like(sums), where=used)
    # For each run, the number of pairs of runs that are left without it.
    rest, n = used.sum() - 2 * used.sum(1), int(used.any(1).sum())
    if n < 3 or not rest.all():
        return np.full(len(whose), np.nan)
    # n times the mean of all pairs, less n - 1 times the mean of the pairs without that run.
    values = n * means.sum() / used.sum() - (n - 1) * (means.sum() - 2 * means.sum(1)) / rest
    return np.where(used.any(1), values, np.nan)


@dataclass(frozen=True)
class RankTest:
    """The result of a test on ranks, with its effect size."""

    statistic: float
    p: float
    effect: float


def kruskal_wallis(groups: Sequence[ArrayLike]) -> RankTest | None:
    """The Kruskal-Wallis H, with epsilon squared as the effect. None if nothing varies."""
    pooled = np.concatenate([np.ravel(group) for group in groups]) if groups else np.empty(0)
    if len(groups) < 2 or len(pooled) <= len(groups) or np.ptp(pooled) == 0:
        return None
    test = stats.kruskal(*groups)
    return RankTest(
        float(test.statistic), float(test.pvalue), float(test.statistic) / (len(pooled) - 1)
    )


def mann_whitney(first: Matrix, second: Matrix) -> RankTest | None:
    """The Mann-Whitney U, with r = |Z| / sqrt(N) as the effect. None if nothing varies."""
    pooled = np.concatenate([first, second])
    if not (len(first) and len(second)) or np.ptp(pooled) == 0:
        return None
    test = stats.mannwhitneyu(first, second)
    z = np.sqrt(stats.kruskal(first, second).statistic)  # For two groups, H is Z squared.
    return RankTest(float(test.statistic), float(test.pvalue), float(z / np.sqrt(len(pooled))))
