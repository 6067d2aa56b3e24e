"""The public ways to make and calibrate vectors."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, Protocol, get_args

import numpy as np

from sotlab.engines.config import ModelConfig
from sotlab.engines.interventions.gates import Ends
from sotlab.engines.reader import Reader
from sotlab.errors import UserError, suggest
from sotlab.features.config import SYNTHETIC, TextSource
from sotlab.features.corpus import documents
from sotlab.runs.progress import progress
from sotlab.vectors import gradient
from sotlab.vectors.about import About
from sotlab.vectors.activations import At, Norms, read_activations, stacked_streams, tokenised
from sotlab.vectors.contrast import FITS, Method, folds_of, held_out_separation
from sotlab.vectors.examples import Passage, Source, read_spans, refuse_cancelling
from sotlab.vectors.layered import Vectors
from sotlab.vectors.pairs import read_pairs

log = logging.getLogger(__name__)


class _Configured(Protocol):
    """A `Model` or a `LoadedModel`. Its engine gives no activations, so a copy is loaded."""

    config: ModelConfig


AnyModel = Reader | _Configured | ModelConfig | str
Texts = Source | Iterable[str] | None
"""Texts, or what a corpus may name: a file, a run or a hub dataset. None is the built-in one."""
_TEXTS = 32
_GRADIENT_CHARACTERS = 2000  # Of each text. Memory for the backward pass grows with it.


def vectors_from_pairs(
    model: AnyModel,
    pairs: Source | Iterable[Any],
    *,
    layers: Sequence[int] | None = None,
    method: Method = "mean",
    at: At = "span",
) -> Vectors:
    """Vectors of positive minus negative texts. A pair with a `prompt` is two replies to it."""
    check_choice("at", at, ("span", "last"))
    name = os.fspath(pairs) if isinstance(pairs, str | os.PathLike) else "the pairs"
    return vectors_from_passages(model, read_pairs(pairs), name, layers, method, at)


def vectors_from_spans(
    model: AnyModel,
    traces: Source,
    label: str,
    *,
    layers: Sequence[int] | None = None,
    method: Method = "mean",
    at: At = "span",
    judge: str | None = None,
    count: int | None = None,
) -> Vectors:
    """Vectors of sentences with the label minus the others, in a file or a run of `traces`.

    `count` takes only the first so many traces that have the label.
    """
    check_choice("at", at, get_args(At))
    passages = read_spans(traces, label, judge)[:count]
    return vectors_from_passages(
        model, passages, f"{label} in {os.fspath(traces)}", layers, method, at
    )


def vectors_toward(
    model: AnyModel,
    words: Sequence[str],
    texts: Texts = None,
    *,
    layers: Sequence[int] | None = None,
    only_at: Ends | None = None,
    count: int | None = None,
) -> Vectors:
    """The gradient of the log-probability that one of `words` comes next, at unit length."""
    check_choice("only_at", only_at, (None, *get_args(Ends)))
    (name, read), by_text = _texts(texts, count), []
    with reader_of(model) as reader, progress("taking gradients", len(read)) as advance:
        forms = gradient.word_forms(reader, [words] if isinstance(words, str) else words)
        norms = Norms(layers := reader.checked_layers(layers))
        for text in read:
            tokens = tokenised(reader, None, text[:_GRADIENT_CHARACTERS])
            if len(places := gradient.places_to_score(reader, tokens, only_at)):
                by_text.append(gradient.toward_forms(reader, tokens, places, forms, layers, norms))
            advance(1)
    if not by_text:
        raise UserError(f"{name}: no text has any {(only_at or 'tokens').replace('_', ' ')}.")
    by_layer, medians = dict(zip(layers, np.stack(by_text, axis=1), strict=True)), norms.medians()
    about = About(
        model=reader.config.name,
        method=f"the gradient toward {words}, at {only_at or 'all tokens'} of {len(by_text)} texts",
        separation={
            layer: gradient.held_out_agreement(by_layer[layer], medians[layer]) for layer in layers
        },
        residual_norms=medians,
        calibrated_on=name,
    )
    sums = {layer: gradients.sum(0) for layer, gradients in by_layer.items()}
    return Vectors({layer: total / np.linalg.norm(total) for layer, total in sums.items()}, about)


def calibrated(
    model: AnyModel, vectors: Vectors, texts: Texts = None, *, count: int | None = None
) -> Vectors:
    """The same vectors, with the model's residual norms, so that doses may be `residual`."""
    name, read = _texts(texts, count)
    vectors = vectors if isinstance(vectors, Vectors) else Vectors(vectors)
    with reader_of(model) as reader, progress("reading texts", len(read)) as advance:
        norms = Norms(layers := reader.checked_layers(list(vectors)))
        for text in read:
            streams = stacked_streams(reader, tokenised(reader, None, text), layers)
            vectors.probe(layers[-1]).check_fits(reader.files.depth, streams.shape[-1])
            norms.usable(streams)
            advance(1)
    measured = {
        "model": reader.config.name,
        "residual_norms": norms.medians(),
        "calibrated_on": name,
    }
    return Vectors(vectors, vectors.about.model_copy(update=measured), vectors.source)


def vectors_from_passages(
    model: AnyModel,
    passages: list[Passage],
    name: str,
    layers: Sequence[int] | None,
    method: Method,
    at: At,
) -> Vectors:
    """Vectors that tell the passages' positive spans from their negative ones, with scores."""
    check_choice("method", method, get_args(Method))
    refuse_cancelling(passages, name)
    with reader_of(model) as reader:
        norms = Norms(layers := reader.checked_layers(layers))
        read = read_activations(reader, passages, layers, at, norms)
    positives, negatives = int(read.is_positive.sum()), int((~read.is_positive).sum())
    if not positives or not negatives:
        raise UserError(f"{name}: {positives} positive and {negatives} negative examples are left.")
    examples = read.is_positive, np.array([passage.contrast for passage in read.passages])
    fit, folds = FITS[method], folds_of([passage.group for passage in read.passages])
    streams = dict(zip(layers, read.streams, strict=True))
    about = About(
        model=reader.config.name,
        method=f"{method} at {at}, of {positives:,} positive and {negatives:,} negative examples",
        separation={
            layer: held_out_separation(fit, streams[layer], *examples, folds) for layer in layers
        },
        residual_norms=norms.medians(),
        calibrated_on=name,
    )
    if not any(about.separation.values()):
        log.warning("All the examples share one prompt or trace, so none can be held out.")
    vectors = Vectors({layer: fit(stream, *examples) for layer, stream in streams.items()}, about)
    # What is left of equal sides is rounding error, which a dose would blow up into noise.
    if all(np.abs(vectors[layer]).max() < 1e-6 * np.abs(streams[layer]).max() for layer in layers):
        raise UserError(f"{name}: the positive and negative examples cancel, and leave no vector.")
    return vectors


def _texts(texts: Texts, count: int | None) -> tuple[str, list[str]]:
    """A name for the texts, and the first `count` of them that are not blank."""
    if texts is None or isinstance(texts, str | os.PathLike):
        source = SYNTHETIC if texts is None else TextSource(name=os.fspath(texts))
        name, texts, count = source.name, documents(source, 0), count or _TEXTS
    else:
        name = "the given texts"
    if not (read := list(islice((text for text in texts if text.strip()), count))):
        raise UserError(f"{name}: there is no text.")
    return name, read


@contextmanager
def reader_of(model: AnyModel) -> Iterator[Reader]:
    """A reader of the model. One that the caller passed in stays loaded."""
    if isinstance(model, Reader):
        yield model
    else:
        with Reader(getattr(model, "config", model)) as reader:  # type: ignore[arg-type]
            yield reader


def check_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    """Refuse an argument that is none of the choices."""
    if value not in choices:
        raise UserError(f"{name} is {value!r}. {suggest(str(value), filter(None, choices))}")
