"""Settings for training an SAE and for finding a feature in it."""

from typing import Self

from pydantic import Field, model_validator

from sotlab.runs.settings import Settings
from sotlab.text.markers import SURPRISE_MARKERS


class SaeConfig(Settings):
    layer: int | None = Field(None, ge=0)
    """The layer whose output is read and steered. By default, the middle one."""
    tokens: int = Field(40_000, ge=1024)
    """How much of the corpus to read. Its activations are held in memory."""
    features: int = Field(2048, ge=2)
    """The size of the dictionary."""
    k: int = Field(24, ge=1)
    """How many features are active on a token."""
    steps: int = Field(600, ge=1)
    """Training steps, of 512 tokens each."""
    learning_rate: float = Field(2e-3, gt=0)
    """Adam's step size."""

    @model_validator(mode="after")
    def _k_fits(self) -> Self:
        if self.k > self.features:
            raise ValueError("k must not exceed features")
        return self


class SearchConfig(Settings):
    markers: tuple[str, ...] = Field(SURPRISE_MARKERS, min_length=1)
    """The interjections that count as surprise."""
    candidates: int = Field(16, ge=1)
    """How many of the features most tied to markers go on to the causal screen."""
    screen_dose: float = Field(0.6, gt=0)
    """The screen's dose, as a fraction of the median residual norm."""
    screen_tokens: int = Field(512, ge=128)
    """How much fixed text the screen reads, from the openings of the model's own replies."""
