"""From a model and a corpus to a feature. The SAE and the search are each stored and reused."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter
from sae_lens import SAE

from sotlab.engines.files import ModelFiles
from sotlab.errors import UserError
from sotlab.features.config import SaeConfig, SearchConfig
from sotlab.features.corpus import Corpus
from sotlab.features.packing import ROW_TOKENS, pack
from sotlab.features.sae import SaeQuality, measure, train_sae
from sotlab.features.search import Candidate, find_candidates
from sotlab.features.stream import Activations, LayerReader, hook_name
from sotlab.runs.artefacts import Artefact
from sotlab.runs.hashing import derive_seed, digest

log = logging.getLogger(__name__)

_HELD_OUT_SHARE = 10  # One row in ten.
_MIN_ROWS = 4
_SCREEN_CHARS = 400  # Of each text, so that one long reply does not fill the screen.


@dataclass(frozen=True)
class FoundFeature:
    layer: int
    vector: list[float]
    """The decoder row of the first candidate."""
    candidates: list[Candidate]
    quality: SaeQuality
    median_residual_norm: float
    calibrated_on: str
    sae_folder: str


class Discovery:
    """Loads the model and reads the corpus only if something has to be built."""

    def __init__(
        self, files: ModelFiles, corpus: Corpus, sae: SaeConfig, search: SearchConfig, seed: int
    ) -> None:
        self._files, self._corpus, self._sae, self._search = files, corpus, sae, search
        self._seed = seed
        layers = files.shape("num_hidden_layers")
        self._layer = layers // 2 if sae.layer is None else sae.layer
        if self._layer >= layers - 1:
            raise UserError(f"sae.layer is {self._layer}. For this model, give 0 to {layers - 2}.")

    def find(self, home: Path, screening_texts: Sequence[str]) -> FoundFeature:
        """`screening_texts` should be like the text to be steered, and not that text itself."""
        sae_inputs = {
            "model": self._files.fingerprint,
            "dtype": self._files.config.dtype,
            "corpus": self._corpus.label,
            "corpus_digest": self._corpus.fingerprint,
            "sae": self._sae.model_dump() | {"layer": self._layer},
            "seed": self._seed,
        }
        sae_folder = Artefact(home, "sae", sae_inputs).ensure(self._train)
        search_inputs = sae_inputs | {
            "search": self._search.model_dump(),
            "screening_texts": digest(list(screening_texts)),
        }
        adapter = TypeAdapter(FoundFeature)

        def search(folder: Path) -> None:
            found = self._find(sae_folder, screening_texts)
            (folder / "feature.json").write_bytes(adapter.dump_json(found, indent=1))

        folder = Artefact(home, "feature", search_inputs).ensure(search)
        return adapter.validate_json((folder / "feature.json").read_bytes())

    @cached_property
    def _reader(self) -> LayerReader:
        return LayerReader(self._files, self._layer)

    @cached_property
    def _activations(self) -> Activations:
        tokenizer, markers = self._reader.tokenizer, self._search.markers
        text = pack(self._corpus.documents(), tokenizer, self._sae.tokens, markers)
        if len(text) < _MIN_ROWS:
            raise UserError(f"{self._corpus.label} has under {_MIN_ROWS * ROW_TOKENS} tokens.")
        if text.ids.numel() < self._sae.tokens - ROW_TOKENS:
            log.warning("%s has only %d tokens.", self._corpus.label, text.ids.numel())
        return self._reader.capture(text)

    @property
    def _held_out_rows(self) -> int:
        return max(1, len(self._activations.text) // _HELD_OUT_SHARE)

    def _train(self, folder: Path) -> None:
        metadata = {
            "model_name": self._files.config.name,
            "hook_name": hook_name(self._layer),
            "dataset_path": self._corpus.label,
            "context_size": ROW_TOKENS,
        }
        training = self._activations[: -self._held_out_rows]
        train_sae(self._sae, training, derive_seed("sae", self._seed), metadata, folder)

    def _find(self, sae_folder: Path, screening_texts: Sequence[str]) -> FoundFeature:
        sae, reader, corpus = SAE.load_from_disk(sae_folder), self._reader, self._activations
        openings = (text[:_SCREEN_CHARS] for text in screening_texts)
        screening = pack(
            openings, reader.tokenizer, self._search.screen_tokens, self._search.markers
        )
        if not screening.opens_sentence[:, 1:].any():
            raise UserError("Too little text to screen features on. Raise puzzles.count.")
        quality = measure(sae, corpus[-self._held_out_rows :], reader)
        log.info("SAE on held-out rows of %s: %s", self._corpus.label, _rounded(quality))
        candidates = find_candidates(self._search, sae, corpus, reader.capture(screening), reader)
        if not candidates:
            raise UserError("No feature fires more on markers than elsewhere. Raise sae.steps.")
        return FoundFeature(
            layer=self._layer,
            vector=sae.W_dec[candidates[0].feature].tolist(),
            candidates=candidates,
            quality=quality,
            median_residual_norm=corpus.median_norm,
            calibrated_on=(
                f"{int(corpus.usable.sum()):,} tokens of {self._corpus.label} "
                f"({self._corpus.fingerprint[:12]})"
            ),
            sae_folder=str(sae_folder),
        )


def _rounded(quality: SaeQuality) -> str:
    return ", ".join(f"{name} {value:.2f}" for name, value in asdict(quality).items())
