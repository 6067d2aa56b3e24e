"""How a trained judge sees a sentence: its words, its neighbours, its paragraph and its place."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from sotlab.judging.judgement import sentence_units
from sotlab.text.reasoning import Span

VIEWS = 6
"""Each term has a weight for the sentence itself, the one before, the one after, the dozen before,
the rest of its line, and for opening a line."""
_TOKEN = re.compile(r"[^\W\d_](?:[^\W\d_]|')+|\bi\b|0|[?=!:,]")
_BINS = 5  # For a sentence's place in its trace, and for the number of sentences in its line.
_RECENT = {-back: 0.8**back for back in range(1, 13)}  # The dozen before, fading with distance.
# A smaller scale is a stronger penalty on that view's weights.
_CONTEXT_SCALE, _LINE_SCALE, _OPENING_SCALE = 0.3, 0.7, 0.5


def terms(sentence: str) -> list[str]:
    """Words, pairs of words, and the sentence's opening words. Any number is `0`."""
    words = ["^", *_TOKEN.findall(re.sub(r"\d+", "0", sentence.lower().replace("’", "'")))]
    openings = [" ".join(words[:size]) for size in (3, 4, 5) if len(words) >= size]
    return [*words[1:], *map(" ".join, pairwise(words)), *openings]


def vectorizer(**options: Any) -> TfidfVectorizer:
    return TfidfVectorizer(analyzer=terms, sublinear_tf=True, dtype=np.float32, **options)


@dataclass(frozen=True)
class Sentences:
    """The sentences of one or more traces, in order."""

    texts: list[str]
    places: list[Span]
    trace: NDArray[np.int64]
    """The index of each one's trace."""
    opens_line: NDArray[np.bool_]

    @classmethod
    def of(cls, traces: Sequence[str]) -> Self:
        rows = [
            (text[start:end], (start, end), number, before < 0 or "\n" in text[before:start])
            for number, text in enumerate(traces)
            for (_, before), (start, end) in pairwise([(0, -1), *sentence_units(text)])
        ]
        texts, places, trace, opens_line = zip(*rows, strict=True)
        return cls(list(texts), list(places), np.array(trace), np.array(opens_line))


@dataclass(frozen=True)
class Features:
    """A classifier's input, kept as two sparse factors, since their product would be far larger."""

    terms: Any
    """Sparse [sentences, terms and bins]."""
    views: Any
    """Sparse [sentences, sentences * VIEWS]: how much each counts towards each other's logit."""

    @classmethod
    def of(cls, sentences: Sentences, vocabulary: TfidfVectorizer, reads_lines: bool) -> Self:
        trace, count = sentences.trace, len(sentences.trace)
        opens_line = sentences.opens_line if reads_lines else np.ones(count, bool)
        line = np.cumsum(opens_line) - 1
        line_size = np.bincount(line)[line]
        progress = (np.arange(count) - np.searchsorted(trace, trace)) / np.bincount(trace)[trace]
        bins = ((progress * _BINS).astype(int), np.minimum(line_size, _BINS) - 1)
        columns = [vocabulary.transform(sentences.texts)]
        columns += [_CONTEXT_SCALE * _one_hot(which, _BINS) for which in bins]
        in_line = _one_hot(line, line[-1] + 1)
        views = [
            sparse.eye_array(count),
            *(_CONTEXT_SCALE * _band(trace, weights) for weights in ({-1: 1.0}, {1: 1.0}, _RECENT)),
            sparse.diags_array(_LINE_SCALE / np.sqrt(line_size)) @ in_line @ in_line.T,
            sparse.diags_array(_OPENING_SCALE * opens_line),
        ]
        return cls(*(sparse.hstack(parts, "csr", np.float32) for parts in (columns, views)))

    def logits(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        """[sentences, labels], without the bias. weights: [terms and bins, VIEWS, labels]."""
        size, _, labels = weights.shape
        scores = (self.terms @ weights.reshape(size, -1)).reshape(-1, VIEWS, labels)
        return self.views @ scores.swapaxes(0, 1).reshape(-1, labels)

    def gradient(self, of_logits: NDArray[np.float32]) -> NDArray[np.float32]:
        """The gradient of the weights, flat, from that of the logits."""
        count, labels = of_logits.shape
        of_scores = (self.views.T @ of_logits).reshape(VIEWS, count, labels).swapaxes(0, 1)
        return (self.terms.T @ of_scores.reshape(count, -1)).ravel()


def _one_hot(columns: NDArray[np.int64], width: int) -> Any:
    rows = np.arange(len(columns))
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), (len(rows), width))


def _band(trace: NDArray[np.int64], weights: dict[int, float]) -> Any:
    """Each sentence's neighbours in its own trace, weighted by their offset."""
    offsets, count = np.array(list(weights)), len(trace)
    others = np.arange(count)[:, None] + offsets
    # Keep the neighbours that exist and are in the same trace. The modulo makes indexing safe.
    rows, which = np.nonzero((others == others % count) & (trace[others % count] == trace[:, None]))
    values = np.array(list(weights.values()))[which]
    return sparse.csr_array((values, (rows, others[rows, which])), (count, count))
