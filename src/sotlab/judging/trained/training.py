"""Training a judge on labelled sentences or paragraphs, and scoring it on problems held out."""

import logging
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import precision_recall_curve

from sotlab.errors import UserError
from sotlab.judging.codebook import Codebook
from sotlab.judging.judgement import Judgement, LabelledSpan, count_spans, sentence_units
from sotlab.judging.labelled import Labelled, text_digest
from sotlab.judging.references import Reference
from sotlab.judging.trained.card import Card, Source
from sotlab.judging.trained.features import VIEWS, Features, Sentences, vectorizer
from sotlab.judging.trained.judge import Classifier, TrainedJudge
from sotlab.judging.validation import Scored, score
from sotlab.runs.hashing import derive_seed
from sotlab.runs.progress import track
from sotlab.text.language import is_foreign

log = logging.getLogger(__name__)

FOLDS = 5
_PENALTY = 0.5  # L2, on the weights.
_ITERATIONS = 60
_FIRST_BIAS = -3.0  # Labels are rare: a probability of about 5%.
_MOST_TERMS = 100_000
_FEWEST_SHARED_LINES = 0.1  # With fewer sentences in mid-line, the texts show no paragraphs.


def train(references: Sequence[Reference], codebook: Codebook) -> TrainedJudge:
    """A judge fitted to the references, with its cross-validated scores on its card."""
    traces = [trace for reference in references for trace in _usable(reference)]
    labels = _learnable(
        traces,
        [
            name
            for name in codebook.labels
            if any(name in reference.labels for reference in references)
        ],
    )
    sentences = Sentences.of([trace.text for trace in traces])
    vocabulary = vectorizer(min_df=3, max_features=_MOST_TERMS).fit(sentences.texts)
    reads_lines = bool(1 - sentences.opens_line.mean() >= _FEWEST_SHARED_LINES)
    examples = _Examples.of(
        traces, labels, sentences, Features.of(sentences, vocabulary, reads_lines)
    )

    problems = sorted({trace.problem for trace in traces}, key=derive_seed)
    fold_of = {problem: place % FOLDS for place, problem in enumerate(problems)}
    folds = np.array([fold_of[trace.problem] for trace in traces])[examples.trace]
    # No example is in the fold numbered `FOLDS`, so the last fit is on all of them.
    fits = [examples.fit(folds != fold) for fold in track(range(FOLDS + 1), "training the judge")]
    held_out = np.zeros_like(examples.targets)
    for fold, classifier in enumerate(fits[:FOLDS]):
        held_out[folds == fold] = examples.probabilities(classifier)[folds == fold]
    # A fold's threshold comes from the other folds, so that its score owes nothing to its labels.
    predicted = np.zeros(held_out.shape, bool)
    for fold in range(FOLDS):
        others = folds != fold
        predicted[~others] = held_out[~others] > _thresholds(
            examples.targets[others], held_out[others]
        )

    card = Card(
        thresholds=dict(zip(labels, _thresholds(examples.targets, held_out), strict=True)),
        sources=[_source(reference) for reference in references],
        problems=len(problems),
        held_out=_scored(traces, labels, examples, predicted),
        reads_lines=reads_lines,
        is_english=2 * sum(is_foreign(trace.text) for trace in traces) < len(traces),
        learned_texts=sorted({text_digest(trace.text) for trace in traces}),
    )
    return TrainedJudge(card, vocabulary, fits[FOLDS], codebook)


@dataclass(frozen=True)
class _Examples:
    """The labelled units. A paragraph has a label if any of its sentences does."""

    features: Features
    members: Any
    """Sparse [units, sentences]."""
    targets: NDArray[np.float32]
    """[units, labels]. NaN where the labeller gave no verdict."""
    trace: NDArray[np.int64]
    unit: NDArray[np.int64]
    """Each one's trace, and its index there."""

    @classmethod
    def of(
        cls, traces: list[Labelled], labels: list[str], sentences: Sentences, features: Features
    ) -> Self:
        ends = [[end for _, end in trace.units] for trace in traces]
        owners = [
            (trace, bisect_right(ends[trace], start))
            for trace, (start, _) in zip(sentences.trace.tolist(), sentences.places, strict=True)
        ]
        units, member_of = np.unique(owners, axis=0, return_inverse=True)
        members = sparse.csr_array((np.ones(len(owners)), (member_of, range(len(owners)))))
        targets = []
        for trace, unit in units.tolist():
            marks = traces[trace].marks or set()
            targets.append(
                [
                    np.nan if traces[trace].count(label) is None else (unit, label) in marks
                    for label in labels
                ]
            )
        return cls(features, members, np.array(targets, np.float32), *units.T)

    def fit(self, used: NDArray[np.bool_]) -> Classifier:
        """By the noisy-or likelihood, which is plain logistic regression for single sentences."""
        is_known = used[:, None] & ~np.isnan(self.targets)
        is_marked, labels = self.targets == 1, self.targets.shape[1]
        shape = (self.features.terms.shape[1], VIEWS, labels)

        def unpacked(flat: NDArray[np.float64]) -> Classifier:
            values = flat.astype(np.float32)
            return Classifier(values[labels:].reshape(shape), values[:labels])

        def loss(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            classifier, weights = unpacked(flat), flat[labels:]
            logits = self.features.logits(classifier.weights) + classifier.bias
            # The chance that no sentence of a unit has the label is exp(-hazard).
            hazard = np.clip(self.members @ np.logaddexp(0, logits), 1e-9, 500)
            losses = np.where(is_marked, -np.log(-np.expm1(-hazard)), hazard)
            of_hazard = np.where(is_marked, -1 / np.expm1(hazard), 1) * is_known
            of_logits = (self.members.T @ of_hazard * expit(logits)).astype(np.float32)
            gradient = [of_logits.sum(0), self.features.gradient(of_logits) + _PENALTY * weights]
            return losses[is_known].sum() + _PENALTY / 2 * weights @ weights, np.hstack(gradient)

        start = np.hstack([[_FIRST_BIAS] * labels, np.zeros(np.prod(shape))])
        options = {"maxiter": _ITERATIONS, "maxcor": 5}
        return unpacked(minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x)

    def probabilities(self, classifier: Classifier) -> NDArray[np.float32]:
        """The probability of each unit's likeliest sentence. [units, labels]"""
        return np.maximum.reduceat(
            classifier.probabilities(self.features), self.members.indptr[:-1]
        )


def _usable(reference: Reference) -> list[Labelled]:
    """The traces that have sentences, each with its problem."""
    if any(trace.marks is None for trace in reference.traces):
        raise UserError(f"{reference.name}: counts cannot teach a judge. Give spans or sentences.")
    if not any(trace.problem for trace in reference.traces):
        log.info("%s names no problems, so each trace is taken as its own.", reference.name)
    return [
        replace(trace, problem=trace.problem or text_digest(trace.text))
        for trace in reference.traces
        if sentence_units(trace.text)
    ]


def _learnable(traces: list[Labelled], labels: list[str]) -> list[str]:
    """The labels that are marked in enough problems to be cross-validated."""
    seen = {
        label: len({trace.problem for trace in traces if trace.marked(label)}) for label in labels
    }
    if rare := [label for label in labels if seen[label] < FOLDS]:
        listed = ", ".join(f"{label} ({seen[label]})" for label in rare)
        message = f"A label needs marks in at least {FOLDS} problems. These have fewer: {listed}."
        if rare == labels:
            raise UserError(f"{message} Label more traces.")
        log.warning("%s Those are left out.", message)
    if not labels:
        raise UserError("The files hold no verdicts to learn from.")
    return [label for label in labels if label not in rare]


def _thresholds(targets: NDArray[np.float32], probabilities: NDArray[np.float32]) -> list[float]:
    """For each label, the threshold with the best F1."""
    thresholds = []
    for target, probability in zip(targets.T, probabilities.T, strict=True):
        if not (target == 1).any():
            thresholds.append(0.5)
            continue
        known = ~np.isnan(target)
        precision, recall, cuts = precision_recall_curve(target[known], probability[known])
        best = np.argmax((precision * recall / np.maximum(precision + recall, 1e-9))[:-1])
        # Halfway down to the next score, so that the best one itself lies above the threshold.
        thresholds.append(float(cuts[max(best - 1, 0) : best + 1].mean()))
    return thresholds


def _scored(
    traces: list[Labelled], labels: list[str], examples: _Examples, predicted: NDArray[np.bool_]
) -> Scored:
    spans: list[list[LabelledSpan]] = [[] for _ in traces]
    for row, label in np.argwhere(predicted).tolist():
        trace = examples.trace[row]
        start, end = traces[trace].units[examples.unit[row]]
        spans[trace].append(LabelledSpan(start, end, labels[label]))
    verdicts = [
        Judgement(0, count_spans(trace_spans, labels), None, trace_spans) for trace_spans in spans
    ]
    # Without the disagreements, which would put the training texts into the card.
    return replace(score("held-out problems", traces, verdicts, labels), worst=[])


def _source(reference: Reference) -> Source:
    return Source(
        file=reference.name,
        labellers=sorted({trace.labeller for trace in reference.traces if trace.labeller}),
        traces=len(reference.traces),
        units=sum(len(trace.units) for trace in reference.traces),
    )
