"""Settings for a corpus, an SAE, a scan, and the search for a feature."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from sotlab.runs.settings import Role, Settings
from sotlab.text.markers import SURPRISE_MARKERS


class TextSource(Settings):
    name: str
    """A file that `sotlab classify` reads, a run folder, a hub dataset, `synthetic` for text made
    from a grammar, or `own` for the model's own replies."""
    column: str | None = None
    """The field that holds the text."""
    subset: str | None = None
    """The subset of a hub dataset."""
    split: str = "train"
    """The split of a hub dataset."""
    revision: str | None = None
    """The revision of a hub dataset. Without one, a stored SAE is reused even if the dataset has
    changed."""


def _as_sources(value: Any) -> Any:
    listed = value if isinstance(value, list | tuple) else [value]
    return [{"name": source} if isinstance(source, str) else source for source in listed]


Sources = Annotated[tuple[TextSource, ...], BeforeValidator(_as_sources), Field(min_length=1)]
SYNTHETIC = TextSource(name="synthetic")
OWN = "own"
"""Names the model's own replies, which a stage of the run writes."""


class TrainingConfig(Settings):
    kind: Literal["topk", "batchtopk", "jumprelu"] = "topk"
    """The architecture to train: `topk`, `batchtopk` or `jumprelu`."""
    features: int = Field(2048, ge=2)
    """The number of features, which is the size of the dictionary."""
    k: int = Field(24, ge=1)
    """The number of features that are active on a token (L0). It is exact for `topk`, and an
    average for the other kinds."""
    tokens: int = Field(40_000, ge=1024)
    """Roughly how many tokens of the corpus to train on."""
    buffer: int = Field(250_000, ge=1024)
    """Roughly how many tokens' activations are held in memory and shuffled at a time."""
    steps: int = Field(600, ge=1)
    """The number of training steps, which are shared evenly among the buffers."""
    batch: int = Field(512, ge=2)
    """The number of tokens in a training step."""
    learning_rate: float = Field(2e-3, gt=0)
    """Adam's learning rate."""

    @model_validator(mode="after")
    def _k_fits(self) -> Self:
        if self.k > self.features:
            raise ValueError("k must not exceed features")
        return self


class SaeConfig(TrainingConfig):
    layer: int | None = Field(None, ge=0)
    """A new SAE reads the residual stream that leaves this layer. By default it is the middle
    layer."""
    release: str | None = None
    """Load the SAE from this sae-lens release or hub repository, and train nothing."""
    id: str | None = None
    """The id of the SAE within `release`."""
    folder: Path | None = None
    """Load the SAE from this folder, in the format of sae-lens or sparsify, and train nothing."""
    hook: str | None = Field(None, pattern=r"^blocks\.\d+\.[\w.]+$")
    """A transformer-lens hook name, in place of `layer` or a loaded SAE's own hook."""
    scale: float | None = Field(None, gt=0)
    """The factor by which a loaded SAE scales its input, if that has not been folded into its
    weights."""
    context: int = Field(128, ge=16)
    """The maximum number of tokens in a passage of the corpus."""
    least_explained_variance: float | None = Field(0.3, le=1)
    """Stop if the SAE explains less of the variance than this. `null` turns all checks of its
    quality into warnings."""
    processes: Annotated[int, Role.EXECUTION] = Field(1, ge=1)
    """How many GPUs of one machine share the training, each with a copy of the model."""

    @property
    def is_loaded(self) -> bool:
        """Whether the SAE comes from a release or a folder, and is not trained."""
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
    """Roughly how many tokens of the corpus to scan. A quarter as much held-out text is scanned
    too."""
    contexts: int = Field(20, ge=1, le=200)
    """How many top-activating passages each feature keeps."""
    batch: int = Field(2048, ge=16)
    """The number of tokens in a forward pass."""
    shards: int = Field(1, ge=1)
    """Split the scan into this many parts, which can run side by side and resume separately."""


class RatingConfig(Settings):
    features: int = Field(2048, ge=1)
    """The maximum number of an SAE's features whose contexts the judge rates. Those that fire
    mostly at the start of a sentence take turns with the rest."""


class SearchConfig(Settings):
    markers: tuple[Annotated[str, Field(pattern=r"\w")], ...] = Field(
        SURPRISE_MARKERS, min_length=1
    )
    """The words that the feature should produce. They count only where they are used as
    interjections."""
    anywhere: bool = False
    """Count those words wherever they stand, and not only as interjections."""
    label: str | None = None
    """In place of `markers`, look for sentences to which `cues` gives this label."""
    route: Literal["contrast", "gradient", "paper"] = "contrast"
    """How features are shortlisted. `gradient` ranks every feature by what it would cause,
    `contrast` takes those that fire on the target, and `paper` takes those that pass the filters of
    Kim et al."""
    feature: NonNegativeInt | None = None
    """Skip the search, and use the feature with this index."""
    layers: tuple[NonNegativeInt, ...] = ()
    """Train and search an SAE at each of these layers."""
    sizes: tuple[PositiveInt, ...] = ()
    """Train and search an SAE with each of these numbers of features."""
    candidates: int = Field(16, ge=1)
    """How many features are shortlisted from each SAE."""
    screen_dose: float = Field(0.6, gt=0)
    """The dose of the causal screen, as a multiple of the median norm of the residual stream. It
    applies to the routes `contrast` and `paper`."""
    screen_tokens: int = Field(512, ge=128)
    """How many tokens the causal screen reads, from the openings of the model's replies."""
