"""A trained judge, and its folder: JSON and safetensors, with no pickle."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from sotlab.errors import UserError
from sotlab.judging.codebook import Codebook
from sotlab.judging.config import CARD_FILE
from sotlab.judging.judgement import (
    Judgement,
    LabelledSpan,
    Scene,
    count_spans,
    count_words,
    judged_parts,
)
from sotlab.judging.trained.card import Card
from sotlab.judging.trained.features import Features, Sentences, vectorizer
from sotlab.judging.voices import count_voices
from sotlab.runs.outputs import Output
from sotlab.text.language import is_foreign

log = logging.getLogger(__name__)

_WEIGHTS_FILE, _TERMS_FILE = "weights.safetensors", "terms.json"


@dataclass(frozen=True)
class Classifier:
    """Logistic regression for each label."""

    weights: NDArray[np.float32]
    """[terms and bins, VIEWS, labels]"""
    bias: NDArray[np.float32]

    def probabilities(self, features: Features) -> NDArray[np.float32]:
        """[sentences, labels]"""
        return expit(features.logits(self.weights) + self.bias)


@dataclass(frozen=True)
class TrainedJudge:
    """A judge that labels sentences with a linear classifier, and needs no language model."""

    card: Card
    vocabulary: Any
    classifier: Classifier
    codebook: Codebook

    @classmethod
    def load(cls, folder: Path, codebook: Codebook) -> Self:
        card = Card.read(folder)
        unknown = [label for label in card.thresholds if label not in codebook.labels]
        if len(unknown) == len(card.thresholds):
            raise UserError(
                f"{folder} gives {', '.join(unknown)}, which the codebook lacks. Name the "
                "codebook that it was trained with."
            )
        if unknown:
            log.info("%s also gives %s, which the codebook lacks.", folder, ", ".join(unknown))
        try:
            arrays = load_file(folder / _WEIGHTS_FILE)
            vocabulary = vectorizer(vocabulary=json.loads((folder / _TERMS_FILE).read_bytes()))
            vocabulary.idf_ = arrays["idf"]
            return cls(card, vocabulary, Classifier(arrays["weights"], arrays["bias"]), codebook)
        except (OSError, ValueError, KeyError, SafetensorError) as error:
            raise UserError(
                f"The judge in {folder} is damaged ({error}). Train it again."
            ) from None

    def save(self, folder: Path) -> None:
        """Write the judge into a folder that is empty, or does not exist yet."""
        with Output(folder).replacing() as scratch:
            scratch.mkdir()
            save_file(
                {"idf": self.vocabulary.idf_, **vars(self.classifier)}, scratch / _WEIGHTS_FILE
            )
            terms = self.vocabulary.get_feature_names_out().tolist()
            (scratch / _TERMS_FILE).write_text(json.dumps(terms))
            (scratch / CARD_FILE).write_text(self.card.model_dump_json(indent=1), encoding="utf-8")

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(label for label in self.codebook.labels if label in self.card.thresholds)

    async def __call__(self, text: str, scene: Scene | None = None) -> Judgement:
        """The trace's judgement. A label that it was not trained on is null, with no failure."""
        parts, all_labels = judged_parts(text), self.codebook.labels
        judged, words = "\n".join(text[start:end] for start, end in parts), count_words(text, parts)
        if not judged.strip() or (self.card.is_english and is_foreign(judged)):
            why = "not English, and the judge's training texts were" if judged.strip() else "empty"
            return Judgement(
                words, dict.fromkeys(all_labels), None, [], failures=[f"The text is {why}."]
            )
        sentences, names = Sentences.of([text]), list(self.card.thresholds)
        features = Features.of(sentences, self.vocabulary, self.card.reads_lines)
        is_marked = self.classifier.probabilities(features) > list(self.card.thresholds.values())
        spans = [
            LabelledSpan(sentences.places[sentence][0], sentences.places[sentence][1], names[label])
            for sentence, label in np.argwhere(is_marked).tolist()
            if names[label] in all_labels
        ]
        counts = count_spans(spans, all_labels, missing=all_labels.keys() - names)
        return Judgement(words, counts, count_voices(judged), spans)
