"""The settings of a study that finds a feature."""

from itertools import product
from typing import Annotated, Any, Self

from pydantic import model_validator

from sotlab.engines.config import ModelConfig
from sotlab.features.config import SYNTHETIC, SaeConfig, ScanConfig, SearchConfig, Sources
from sotlab.plan.config import StudyConfig
from sotlab.runs.settings import Role

CONVERSATIONAL, OTHER, MEANS = "conversational features", "other features", "difference of means"
"""The kinds of direction that control for a feature."""


class FeatureStudyConfig(StudyConfig):
    model: Annotated[ModelConfig, Role.FIXED] = ModelConfig(
        name="HuggingFaceTB/SmolLM2-135M-Instruct"
    )
    """The model whose features are found and steered."""
    codebook: str = "default"
    """The labels that the judge uses, as the name of a built-in codebook or a file."""
    corpus: Sources = (SYNTHETIC,)
    """The text on which the SAE is trained and scanned. Give one source or a list, each as a name
    or with the keys below."""
    sae: SaeConfig = SaeConfig()
    """The sparse autoencoder (SAE) to train or load."""
    scan: ScanConfig = ScanConfig()
    search: SearchConfig = SearchConfig()

    @model_validator(mode="after")
    def _searchable(self) -> Self:
        search = self.search
        if (search.layers or search.sizes) and (self.sae.is_loaded or search.feature is not None):
            raise ValueError("search.layers and search.sizes train new SAEs, to search them")
        if search.layers and self.sae.hook:
            raise ValueError("give search.layers or sae.hook, not both")
        if any(size < self.sae.k for size in search.sizes):
            raise ValueError("search.sizes must not be under sae.k")
        if self.model.name == self.model.url:
            raise ValueError(
                "the SAE needs the model's weights. Put its hub id or folder in model.name, and "
                "the URL in model.engine.url"
            )
        return self

    def saes(self) -> dict[str, SaeConfig]:
        """By a name that says how each differs."""
        layers = [(f"layer{n}", {"layer": n}) for n in self.search.layers] or [("", {})]
        sizes = [(f"size{n}", {"features": n}) for n in self.search.sizes] or [("", {})]
        return {
            "-".join(filter(None, (a, b))) or "sae": self.sae.model_copy(update=layer | size)
            for (a, layer), (b, size) in product(layers, sizes)
        }

    def smoke_sizes(self) -> dict[str, Any]:
        small = {"tokens": 2048, "features": 64, "k": 4, "steps": 10}
        return {
            "sae": {} if self.sae.is_loaded else small | {"least_explained_variance": None},
            "scan": {"tokens": 4096, "contexts": 4, "shards": 1},
            "search": {
                "candidates": 2,
                "screen_tokens": 128,
                "sizes": [],
                "layers": self.search.layers[:1],
            },
        }
