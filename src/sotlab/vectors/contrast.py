"""The direction that tells positive examples from negative ones, and how well it does."""

import random
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Method = Literal["mean", "pca"]
Fit = Callable[[NDArray[Any], NDArray[np.bool_], NDArray[Any]], NDArray[Any]]
_FOLDS = 5


def mean_difference(
    streams: NDArray[Any], is_positive: NDArray[np.bool_], _contrasts: NDArray[Any]
) -> NDArray[Any]:
    """The mean of the positive examples minus that of the negative ones."""
    return streams[is_positive].mean(0, np.float64) - streams[~is_positive].mean(0, np.float64)


def principal_difference(
    streams: NDArray[Any], is_positive: NDArray[np.bool_], contrasts: NDArray[Any]
) -> NDArray[Any]:
    """The first principal axis of the differences, as long as their mean is along it.

    They are not centred, which would take out the very thing that they share.
    """
    from scipy.sparse.linalg import svds

    negatives, theirs = streams[~is_positive], contrasts[~is_positive]
    # A positive is set against the negatives of its pair or trace, or else against all of them.
    against = {contrast: negatives[theirs == contrast].mean(0) for contrast in set(theirs.tolist())}
    overall = negatives.mean(0)
    baselines = [against.get(contrast, overall) for contrast in contrasts[is_positive]]
    differences = streams[is_positive] - baselines
    if len(differences) == 1 or not differences.any():
        return differences[0]
    # A fixed start makes it repeatable. The last line settles the sign.
    axis = svds(differences.astype(float), k=1, v0=np.ones(min(differences.shape)))[2][0]
    return axis * (differences @ axis).mean()


FITS: dict[str, Fit] = {"mean": mean_difference, "pca": principal_difference}


def folds_of(groups: list[str]) -> NDArray[np.int64]:
    """The fold in which each example is held out."""
    distinct = sorted(set(groups))
    random.Random(0).shuffle(distinct)
    numbers = {group: place % _FOLDS for place, group in enumerate(distinct)}
    return np.array([numbers[group] for group in groups])


def held_out_separation(
    fit: Fit,
    streams: NDArray[Any],
    is_positive: NDArray[np.bool_],
    contrasts: NDArray[Any],
    folds: NDArray[np.int64],
) -> dict[str, float]:
    """How well a vector fitted to the other folds separates each fold. Empty with too few.

    `auc` is the chance that a positive lies further along than a negative of its fold. `d` is
    their mean gap in standard deviations, which still differs by layer where `auc` is 1.
    """
    wins, gaps, sizes, deviations = [], [], [], []
    for fold in np.unique(folds):
        held = folds == fold
        if len(set(is_positive[held])) < 2 or len(set(is_positive[~held])) < 2:
            continue
        vector = fit(streams[~held], is_positive[~held], contrasts[~held])
        along = streams[held] @ vector / (np.linalg.norm(vector) or 1)
        positive, negative = along[is_positive[held]], along[~is_positive[held]]
        wins.append((np.sign(positive[:, None] - negative).mean() + 1) / 2)
        gaps.append(positive.mean() - negative.mean())
        sizes.append(held.sum())
        deviations += [positive - positive.mean(), negative - negative.mean()]
    if not wins:
        return {}
    scores = {"auc": float(np.average(wins, weights=sizes))}
    if squares := float(np.square(np.concatenate(deviations)).sum()):
        # The pooled standard deviation loses a degree of freedom to each side of each fold.
        spread = (squares / (sum(sizes) - len(deviations))) ** 0.5
        scores["d"] = float(np.average(gaps, weights=sizes)) / spread
    return scores
