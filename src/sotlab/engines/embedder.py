"""Short texts as unit vectors, from any encoder that transformers can load."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sotlab.engines.model import Model
from sotlab.errors import UserError


class Embedder:
    """Embeds texts by mean pooling. It runs on the CPU, and takes no memory from an engine."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float64]:
        """A unit vector for each text, [texts, width]."""
        import torch

        tokenizer, encoder = self._loaded
        with torch.no_grad():
            states = [encoder(**tokenizer(text, return_tensors="pt"))[0][0] for text in texts]
        pooled = np.array([by_token.mean(0).numpy() for by_token in states], dtype=np.float64)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        from transformers import AutoModel, AutoTokenizer
        from transformers.utils import logging

        logging.disable_progress_bar()
        folder = self._model.files.with_weights()
        # Left unsaid, transformers would ask on the terminal.
        trust = {"trust_remote_code": self._model.config.trust_remote_code}
        try:
            encoder = AutoModel.from_pretrained(
                folder, dtype="float32", use_safetensors=True, **trust
            )
            return AutoTokenizer.from_pretrained(folder, **trust), encoder.eval()
        except (OSError, ValueError) as error:
            raise UserError(f"The embedder {self._model.name} does not load: {error}") from None
