"""Linear probes of single tokens: fitted, tested beside their controls, and ranked."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from sotlab.stats.auc import Auc
from sotlab.vectors.splitting import TEST

_PENALTY = 1.0  # As large as the variance of one standardised dimension.
_SHUFFLES = 20


@dataclass(frozen=True)
class Labels:
    """What is known of each token besides its stream. All have the shape [tokens]."""

    is_positive: NDArray[np.bool_]
    stretches: NDArray[np.int64]
    """The number of the labelled stretch of text that it lies in."""
    problems: NDArray[np.int64]
    parts: NDArray[np.int64]
    """Its fold among the training problems, or `TEST`."""

    @property
    def is_tested(self) -> NDArray[np.bool_]:
        return self.parts == TEST

    def auc(self, tested_scores: NDArray[Any]) -> Auc:
        """The AUC of a score for each held-out token."""
        tested = self.is_tested
        return Auc.of(tested_scores, self.is_positive[tested], self.problems[tested])

    def shuffled(self) -> NDArray[np.bool_]:
        """[tokens, shuffles]: the stretches' labels, shuffled within training and within test."""
        _, firsts, stretch = np.unique(self.stretches, return_index=True, return_inverse=True)
        labels = np.tile(self.is_positive[firsts, None], _SHUFFLES)
        generator = np.random.default_rng(0)
        for part in (self.is_tested[firsts], ~self.is_tested[firsts]):
            labels[part] = generator.permuted(labels[part], axis=0)
        return labels[stretch]


@dataclass(frozen=True)
class Fitted:
    """One layer's probe, with its scores."""

    vector: NDArray[np.float32]
    bias: float
    scores: dict[str, float]
    """On the held-out problems."""
    merit: tuple[float, float]
    """What layers are ranked by, from the training problems alone: AUC, and then the gap between
    the sides in standard deviations."""


def fit_probe(streams: NDArray[Any], labels: Labels, token_auc: Auc) -> Fitted:
    """The probe of one layer's [tokens, width]. No held-out token has a part in making it."""
    is_positive, tested = labels.is_positive, labels.is_tested
    shuffled = labels.shuffled()
    vectors, biases = _ridge(streams[~tested], np.column_stack([is_positive, shuffled])[~tested])
    readings = streams[tested] @ vectors.T + biases  # [held-out tokens, 1 + shuffles]

    # A fit flatters its training tokens, most on the rarer side. So the threshold goes halfway
    # between the two sides as they read in folds that were left out.
    unseen, sides = _out_of_fold(streams, labels)[~tested], is_positive[~tested]
    positive, negative = float(unseen[sides].mean()), float(unseen[~sides].mean())
    threshold = (positive + negative) / 2
    fires = readings[:, 0] > threshold

    auc = labels.auc(readings[:, 0])
    low, high = auc.interval()
    by_chance = [
        Auc.of(reading, side, labels.problems[tested]).value
        for reading, side in zip(readings.T[1:], shuffled[tested].T, strict=True)
    ]
    scores = {
        "auc": auc.value,
        "low": low,
        "high": high,
        "shuffled": float(np.mean(by_chance)),
        "token": token_auc.value,
        "beats_token": float(auc.is_above(token_auc)),
        "hits": float(fires[is_positive[tested]].mean()),
        "false_alarms": float(fires[~is_positive[tested]].mean()),
    }
    gap = (positive - negative) / (float(unseen.std()) or 1)
    merit = Auc.of(unseen, sides, labels.problems[~tested]).value, gap
    return Fitted(vectors[0].astype(np.float32), float(biases[0] - threshold), scores, merit)


def token_baseline(embeddings: NDArray[Any], token_ids: NDArray[Any], labels: Labels) -> Auc:
    """The held-out AUC of a probe that sees which token it is, and nothing of its context.

    It reads the token's embedding, which carries over to unseen tokens, and corrects that by each
    seen token's mean error, since not every set of tokens lies along one direction.
    """
    trained = ~labels.is_tested
    sides = labels.is_positive[trained]
    vectors, biases = _ridge(embeddings[trained], sides[:, None])
    _, firsts, kinds = np.unique(token_ids, return_index=True, return_inverse=True)
    by_kind = embeddings[firsts] @ vectors[0] + biases[0]  # [different tokens]
    weights = _balanced(sides) * len(sides)
    errors = np.where(sides, 1, -1) - by_kind[kinds[trained]]
    totals = np.bincount(kinds[trained], weights * errors, len(firsts))
    # The added 1 keeps a token that was seen once from being trusted fully.
    corrections = totals / (np.bincount(kinds[trained], weights, len(firsts)) + 1)
    return labels.auc((by_kind + corrections)[kinds[labels.is_tested]])


def _out_of_fold(streams: NDArray[Any], labels: Labels) -> NDArray[np.float64]:
    """Each training token's reading by a probe that was fitted to the other folds."""
    readings = np.zeros(len(streams))
    for fold in np.unique(labels.parts[~labels.is_tested]):
        held = labels.parts == fold
        others = ~held & ~labels.is_tested
        vectors, biases = _ridge(streams[others], labels.is_positive[others, None])
        readings[held] = streams[held] @ vectors[0] + biases[0]
    return readings


def _ridge(streams: NDArray[Any], labels: NDArray[np.bool_]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Vectors [columns, width] and biases that aim at 1 and -1 for each column of the labels.

    The two sides of the first column weigh the same.
    """
    weights = _balanced(labels[:, 0])
    # A few dimensions of a residual stream are far larger than the rest.
    scaler = StandardScaler().fit(streams, sample_weight=weights)
    ridge = Ridge(_PENALTY, solver="cholesky", copy_X=False)
    ridge.fit(scaler.transform(streams), np.where(labels, 1, -1), sample_weight=weights)
    vectors = np.atleast_2d(ridge.coef_) / scaler.scale_
    return vectors, ridge.intercept_ - vectors @ scaler.mean_


def _balanced(is_positive: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Weights that sum to a half on each side."""
    return np.where(is_positive, 0.5 / is_positive.sum(), 0.5 / (~is_positive).sum())
