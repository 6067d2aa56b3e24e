"""Settings for a corpus, an SAE, a scan, and the search for a feature."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from sotlab.runs.settings import Settings
from sotlab.text.markers import SURPRISE_MARKERS


class TextSource(Settings):
    name: str
    """A file that `classify` reads, a run folder, a hub dataset, `synthetic`, or `own`."""
    column: str | None = None
    """The field with the text."""
    subset: str | None = None
    """Of a hub dataset."""
    split: str = "train"
    """Of a hub dataset."""
    revision: str | None = None
    """Of a hub dataset. Without one, a stored SAE is reused even if the dataset has changed."""


def _as_sources(value: Any) -> Any:
    listed = value if isinstance(value, list | tuple) else [value]
    return [{"name": own} if isinstance(own, str) else own for own in listed]


Sources = Annotated[tuple[TextSource, ...], BeforeValidator(_as_sources), Field(min_length=1)]
SYNTHETIC = TextSource(name="synthetic")
OWN = "own"
"""Names the model's own replies, which a stage of the run writes."""


class TrainingConfig(Settings):
    kind: Literal["topk", "batchtopk", "jumprelu"] = "topk"
    """The architecture to train."""
    features: int = Field(2048, ge=2)
    """The size of the dictionary."""
    k: int = Field(24, ge=1)
    """How many features are active on a token: exactly for `topk`, else on average."""
    tokens: int = Field(40_000, ge=1024)
    """About how much of the corpus to train on."""
    buffer: int = Field(250_000, ge=1024)
    """About how many tokens' activations are held and shuffled at a time."""
    steps: int = Field(600, ge=1)
    """Training steps, shared evenly among the buffers."""
    batch: int = Field(512, ge=2)
    """Tokens in a step."""
    learning_rate: float = Field(2e-3, gt=0)
    """Adam's step size."""

    @model_validator(mode="after")
    def _k_fits(self) -> Self:
        if self.k > self.features:
            raise ValueError("k must not exceed features")
        return self


class SaeConfig(TrainingConfig):
    layer: int | None = Field(None, ge=0)
    """The layer whose output a new SAE reads. By default, the middle one."""
    release: str | None = None
    """Load from this sae-lens release or hub repository, and train nothing."""
    id: str | None = None
    """The SAE within `release`."""
    folder: Path | None = None
    """Load from this folder in sae-lens's or sparsify's format, and train nothing."""
    hook: str | None = Field(None, pattern=r"^blocks\.\d+\.[\w.]+$")
    """A transformer-lens hook name, in place of `layer` or of a loaded SAE's own."""
    scale: float | None = Field(None, gt=0)
    """The input scale of a loaded SAE, where it has not been folded into the weights."""
    context: int = Field(128, ge=16)
    """The most tokens in a passage of the corpus."""
    least_explained_variance: float | None = Field(0.3, le=1)
    """Below this the run stops. `null` turns all stops on an SAE's figures into warnings."""

    @property
    def is_loaded(self) -> bool:
        return bool(self.release or self.folder)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.release) != bool(self.id) or (self.release and self.folder):
            raise ValueError("give release with id, or folder, or neither")
        if self.layer is not None and (self.hook or self.is_loaded):
            raise ValueError("layer is for a new SAE with no hook. Remove it, or give hook alone")
        if self.scale and not self.is_loaded:
            raise ValueError("scale is for an SAE that is loaded")
        return self


class ScanConfig(Settings):
    tokens: int = Field(30_000, ge=512)
    """About how much of the corpus to scan. A quarter as much held-out text is scanned too."""
    contexts: int = Field(20, ge=1, le=200)
    """How many of its strongest passages are kept for each feature."""
    batch: int = Field(2048, ge=16)
    """Tokens in a forward pass."""
    shards: int = Field(1, ge=1)
    """Parts that are stored apart, so that they can run side by side or be resumed."""


class SearchConfig(Settings):
    markers: tuple[Annotated[str, Field(pattern=r"\w")], ...] = Field(
        SURPRISE_MARKERS, min_length=1
    )
    """The words to look for, as interjections."""
    anywhere: bool = False
    """Count those words wherever they stand."""
    label: str | None = None
    """Look for this label of the codebook instead, as the cues judge finds it."""
    route: Literal["contrast", "gradient", "paper"] = "contrast"
    """`gradient` screens every feature by what it would cause. `contrast` takes those that fire on
    the target, and `paper` those that pass the paper's filters."""
    feature: NonNegativeInt | None = None
    """Take this feature, and search for none."""
    layers: tuple[NonNegativeInt, ...] = ()
    """Train an SAE at each of these layers, and search them all."""
    sizes: tuple[PositiveInt, ...] = ()
    """Likewise, of each of these sizes."""
    candidates: int = Field(16, ge=1)
    """How many features of an SAE are shortlisted."""
    screen_dose: float = Field(0.6, gt=0)
    """Of the routes `contrast` and `paper`: the screen's dose, times the median residual norm."""
    screen_tokens: int = Field(512, ge=128)
    """How much fixed text the screen reads, from the openings of the model's own replies."""
