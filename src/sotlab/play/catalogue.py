"""One SAE's features, to be searched by their top tokens or explanations, and shown."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from sotlab.features.contexts import token_texts, top_contexts
from sotlab.features.doses import Direction
from sotlab.features.hooks import sink_norm, steered_layer
from sotlab.features.loading import neuronpedia_address
from sotlab.features.sae import Sae
from sotlab.features.scan import AFTER, BEFORE
from sotlab.features.workbench import Workbench
from sotlab.plan.directions import known_features
from sotlab.plan.features.records import Records
from sotlab.runs.folder import Run
from sotlab.runs.hashing import digest_bytes

Card = dict[str, Any]
"""What the page shows of a feature."""
_LISTED, _FIRING, _TOP_TOKENS, _CONTEXTS = 30, 12, 5, 6
_PREFIX_WEIGHT = 0.5


class Catalogue:
    """An SAE of a run, with the scan of its features."""

    def __init__(self, name: str, bench: Workbench, run: Run) -> None:
        self.name, self.sae = name, Sae(bench.sae, steered_layer(bench.hook))
        self.found_in = bench.files.config.name
        self.faults = bench.faults(bench.quality)
        self.records = records = Records(name, bench)
        self._tokenizer, self._median_norm = bench.batcher.tokenizer, bench.quality.median_norm
        self._scanned_on = f"{int(records.scan.tokens.sum()):,} tokens of {bench.corpus.label}"
        self._neuronpedia = neuronpedia_address(bench.config)
        known = known_features(run)
        self._candidates = [*dict.fromkeys(row["feature"] for row in known if row["sae"] == name)]
        self.explanations: dict[int, dict[str, Any]] = {}
        if run.table_path("explanations").exists() and known[0]["sae"] == name:
            rows = run.table("explanations").dropna(subset="explanation").to_dict("records")
            self.explanations = {row["feature"]: row for row in rows}
        self._peaks = records.scan.peaks.clamp(min=0)  # [contexts, features]
        self._peak_ids = records.scan.context_ids[:, :, BEFORE]
        ids = self._peak_ids[self._peaks > 0].unique().tolist()
        self._texts = dict(zip(ids, token_texts(ids, self._tokenizer), strict=True))

    def direction(self, feature: int) -> Direction:
        """A feature's decoder row, with what its doses mean."""
        return Direction.of(self.records.whole(feature))

    def search(self, query: str) -> list[Card]:
        """The features that match a number, an explanation or a peak's token, the best first.

        With no query: the run's candidates, and then the features that fire on its target.
        """
        if not (query := query.strip()):
            contrast = torch.tensor(self.records.columns["contrast"]).nan_to_num()
            live = _best(self._peaks[0] > 0, contrast)
            return self._cards([*self._candidates, *live])
        is_index = query.isdecimal() and int(query) < len(self.records)
        words = query.casefold().split()
        explained = [
            feature
            for feature, row in self.explanations.items()
            if all(word in row["explanation"].casefold() for word in words)
        ]
        matching = (self._peaks * self._fit(query)).sum(0)
        # The share alone would favour a feature that fired once.
        score = matching / self._peaks[0].clamp(min=1e-12)
        return self._cards(
            [*([int(query)] if is_index else []), *explained, *_best(score > 0, score)]
        )

    def firing(self, stream: NDArray[np.float32]) -> dict[str, Any]:
        """The strongest features in one token's residual stream."""
        [values] = torch.from_numpy(self.sae.encode(stream[None]))
        strongest = _best(values > 0, values)[:_FIRING]
        return {
            "active": int((values > 0).sum()),
            "is_sink": bool(np.linalg.norm(stream) >= sink_norm(self._median_norm)),
            "features": [
                self.card(feature) | {"activation": float(values[feature])} for feature in strongest
            ],
        }

    def card(self, feature: int) -> Card:
        """A feature's figures, top tokens and any explanation."""
        figures = self.records.figures(feature)
        ids = self._peak_ids[self._peaks[:, feature] > 0, feature].tolist()
        explained = self.explanations.get(feature, {})
        return {
            "name": self.name,
            "feature": feature,
            "digest": digest_bytes(self.sae.vector(feature).tobytes())[:8],
            "layer": self.sae.layer,
            "density": figures["density"],
            "max_activation": figures["max_activation"],
            "top_tokens": Counter(self._texts[token] for token in ids).most_common(_TOP_TOKENS),
            "is_candidate": feature in self._candidates,
            "explanation": explained.get("explanation"),
            "score": None if pd.isna(explained.get("score")) else explained["score"],
        }

    def contexts(self, feature: int) -> dict[str, Any]:
        """The passages in which a feature fires most."""
        self.records.figures(feature)  # It refuses a feature that is not there.
        strongest = top_contexts(self.records.scan, feature, self._tokenizer)[:_CONTEXTS]
        return {
            "contexts": [asdict(context) for context in strongest],
            "scanned_on": self._scanned_on,
            "neuronpedia": f"{self._neuronpedia}/{feature}" if self._neuronpedia else None,
        }

    def _cards(self, features: list[int]) -> list[Card]:
        return [self.card(feature) for feature in [*dict.fromkeys(features)][:_LISTED]]

    def _fit(self, query: str) -> Tensor:
        """[contexts, features]: 1 where the peak is the query, less where it starts with it."""
        fit, wanted = torch.zeros_like(self._peaks), query.casefold()
        texts = {token: text.strip().casefold() for token, text in self._texts.items()}
        begun = [token for token, text in texts.items() if text.startswith(wanted)]
        exact = [token for token in begun if texts[token] == wanted]
        for tokens, weight in ((begun, _PREFIX_WEIGHT), (exact, 1)):
            fit[torch.isin(self._peak_ids, self._peak_ids.new_tensor(tokens))] = weight
        # A word of several tokens counts where the peak falls on any of them.
        for form in {query, query.lower(), query.capitalize()}:
            for text in (form, f" {form}"):
                fit[self._spans_peak(self._tokenizer.encode(text, add_special_tokens=False))] = 1
        return fit

    def _spans_peak(self, ids: list[int]) -> Tensor:
        """[contexts, features]: where these tokens stand in a row, with the peak among them."""
        windows = self.records.scan.context_ids
        matches = torch.zeros_like(self._peak_ids, dtype=torch.bool)
        for start in range(max(0, BEFORE + 1 - len(ids)), BEFORE + 1):
            if start + len(ids) <= BEFORE + 1 + AFTER:
                stretch = windows[:, :, start : start + len(ids)]
                matches |= (stretch == windows.new_tensor(ids)).all(-1)
        return matches


def _best(allowed: Tensor, score: Tensor) -> list[int]:
    """The allowed features with the highest scores."""
    order = score.argsort(descending=True, stable=True)
    return order[allowed[order]][:_LISTED].tolist()
