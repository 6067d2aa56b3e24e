"""The public ways to train probes."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, get_args

import numpy as np
import torch

from sotlab.runs.progress import track
from sotlab.vectors.about import About
from sotlab.vectors.activations import At, Norms, read_activations
from sotlab.vectors.examples import Passage, Source, read_spans, refuse_cancelling
from sotlab.vectors.layered import Vectors
from sotlab.vectors.making import AnyModel, check_choice, reader_of
from sotlab.vectors.outcomes import read_outcomes
from sotlab.vectors.pairs import read_pairs
from sotlab.vectors.probe_fitting import Labels, fit_probe, token_baseline
from sotlab.vectors.splitting import parts_of, problems_of

_TOKENS = 4096  # Shared out among the stretches. Their streams are held at every layer at once.


def probes_from_pairs(
    model: AnyModel,
    pairs: Source | Iterable[Any],
    *,
    layers: Sequence[int] | None = None,
    at: At = "span",
) -> Vectors:
    """Probes that fire on the tokens of positive texts, and not on those of negative ones."""
    check_choice("at", at, ("span", "last"))
    name = os.fspath(pairs) if isinstance(pairs, str | os.PathLike) else "the pairs"
    return _trained(model, read_pairs(pairs), name, layers, at)


def probes_from_spans(
    model: AnyModel,
    traces: Source,
    label: str,
    *,
    layers: Sequence[int] | None = None,
    at: At = "span",
    judge: str | None = None,
    count: int | None = None,
) -> Vectors:
    """Probes that fire on sentences with the label, in a file or a run of `traces`.

    `count` takes only the first so many traces that have the label.
    """
    passages = read_spans(traces, label, judge)[:count]
    return _trained(model, passages, f"{label} in {os.fspath(traces)}", layers, at)


def probes_from_outcomes(
    model: AnyModel,
    replies: Source,
    outcome: str,
    *,
    layers: Sequence[int] | None = None,
    at: At = "span",
    above: float | None = None,
    below: float | None = None,
    arm: str | None = None,
    count: int | None = None,
) -> Vectors:
    """Probes that fire on replies whose column `outcome` is 1, or else `above` or `below` a value.

    `replies` is a run or a table. If it has several arms, name one as `arm`, or give `all`.
    """
    passages = read_outcomes(replies, outcome, above, below, arm)[:count]
    return _trained(model, passages, f"{outcome} in {os.fspath(replies)}", layers, at)


def _trained(
    model: AnyModel, passages: list[Passage], name: str, layers: Sequence[int] | None, at: At
) -> Vectors:
    """A probe file's contents: a probe at each layer, with its scores on held-out problems."""
    check_choice("at", at, get_args(At))
    refuse_cancelling(passages, name)
    problems = problems_of(passages)
    counts = [(len(passage.negative), len(passage.positive)) for passage in passages]
    present = np.argwhere(np.reshape(counts, (-1, 2)))  # Each passage's number, with each side.
    parts_of(problems[present[:, 0]], present[:, 1] == 1, name)  # Refuses too few, before loading.
    tokens_each = max(1, _TOKENS // int(np.sum(counts)))
    with reader_of(model) as reader:
        norms = Norms(layers := reader.checked_layers(layers))
        read = read_activations(reader, passages, layers, at, norms, tokens_each)
        # Those that could not be read may have been the only ones that did not cancel.
        refuse_cancelling({id(passage): passage for passage in read.passages}.values(), name)
        by_contrast = {p.contrast: number for p, number in zip(passages, problems, strict=True)}
        problems = np.array([by_contrast[passage.contrast] for passage in read.passages], np.int64)
        parts = parts_of(problems, read.is_positive, name)
        ids = torch.from_numpy(read.token_ids).to(reader.model().device)
        embeddings = reader.model().get_input_embeddings()(ids).float().cpu().numpy()
    labels = Labels(read.is_positive, read.stretches, problems, parts)
    token_auc = token_baseline(embeddings, read.token_ids, labels)
    fitted = {
        layer: fit_probe(streams, labels, token_auc)
        for layer, streams in track(list(zip(layers, read.streams, strict=True)), "fitting probes")
    }
    trained, tested = (len(set(problems[part])) for part in (~labels.is_tested, labels.is_tested))
    about = About(
        model=reader.config.name,
        method=(
            f"probes at {at}, of {read.is_positive.sum():,} positive and "
            f"{(~read.is_positive).sum():,} negative tokens, trained on {trained:,} problems and "
            f"tested on {tested:,}"
        ),
        separation={layer: probe.scores for layer, probe in fitted.items()},
        residual_norms=norms.medians(),
        calibrated_on=name,
        biases={layer: probe.bias for layer, probe in fitted.items()},
        best_layer=max(fitted, key=lambda layer: fitted[layer].merit),
    )
    return Vectors({layer: probe.vector for layer, probe in fitted.items()}, about)
