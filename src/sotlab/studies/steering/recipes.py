"""A direction that is no SAE feature: a file of vectors, or a recipe that makes them."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from sotlab.errors import UserError
from sotlab.features.config import OWN
from sotlab.runs.settings import Settings
from sotlab.vectors.contrast import Method
from sotlab.vectors.examples import Passage, read_spans
from sotlab.vectors.files import load_vectors
from sotlab.vectors.layered import Vectors
from sotlab.vectors.pairs import read_pairs

_GO_WITH = {
    "vector": {"first_layer", "key"},
    "pairs": {"method", "at"},
    "spans": {"method", "at", "count", "label", "judge"},
    "gradient": set[str](),
}


class DirectionConfig(Settings):
    vector: Path | None = None
    """Load the direction from this .npy, .safetensors, .pt or .gguf file."""
    pairs: Path | None = None
    """Make the direction from this file of contrastive pairs."""
    spans: Literal["own"] | Path | None = None
    """Make the direction from labelled traces: a file, a run of `traces`, or `own` for the
    sentences of the model's own replies that contain the target."""
    gradient: bool = False
    """Make the direction from the gradient toward the target words."""
    layers: tuple[NonNegativeInt, ...] = ()
    """The layers to search. By default they are all the layers in a file, or five in the middle of
    the model for a recipe."""
    label: str | None = None
    """With `spans`, the label whose sentences are contrasted with the others."""
    judge: str | None = None
    """With `spans` from a run, the judge whose labels are used."""
    count: int | None = Field(None, ge=1)
    """With `spans`, use only this many of the first traces that have the label."""
    method: Method = "mean"
    """`mean` takes the difference of means, and `pca` the first principal axis of the
    differences."""
    at: Literal["span", "last", "before"] = "span"
    """Where activations are read: averaged over the `span`, at its `last` token, or at the token
    `before` it."""
    first_layer: int | None = Field(None, ge=-1)
    """The layer of row 0, if the file holds a matrix. The embedding is layer -1."""
    key: str | None = None
    """The entry to read, if the file holds several."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        sources = [name for name in _GO_WITH if getattr(self, name)]
        if len(sources) != 1:
            raise ValueError("give one of vector, pairs, spans and gradient")
        given = self.model_dump(exclude_defaults=True).keys() - {*sources, "layers"}
        for name in sorted(given - _GO_WITH[sources[0]]):
            raise ValueError(f"{name} does not go with {sources[0]}")
        if self.spans and (self.spans == OWN) == bool(self.label):
            raise ValueError("spans from a file or a run need a label, and `own` takes none")
        if self.pairs and self.at == "before":
            raise ValueError("at: pairs are read at `span` or `last`")
        return self

    @property
    def description(self) -> str:
        if self.vector or self.gradient:
            return self.vector.name if self.vector else "the gradient toward the target"
        how = "the difference of means" if self.method == "mean" else "the principal difference"
        if self.spans == OWN:
            return f"{how} between the model's own sentences with and without the target"
        return f"{how} of {self.pairs.name if self.pairs else f'{self.label} in {self.spans}'}"

    def stored(self, layer: int | None = None) -> Vectors:
        """Those of the file. A file's only vector goes at `layer`, unless `layers` places it."""
        assert self.vector
        layers = self.layers or (() if layer is None else (layer,))
        found = load_vectors(self.vector, layer=layers, first_layer=self.first_layer, key=self.key)
        found.check_meant_to_be_added("the study `steering`")
        return found

    def examples(self) -> list[Passage]:
        """Those in the user's files."""
        if self.pairs:
            return read_pairs(self.pairs)
        assert isinstance(self.spans, Path) and self.label
        return read_spans(self.spans, self.label, self.judge)[: self.count]

    def check_files(self, files: Any, layer: int | None = None) -> None:
        """Before any work. `files` are the model's, or None if it has not been downloaded."""
        if self.pairs or isinstance(self.spans, Path):
            self.examples()
        vectors = self.stored(layer) if self.vector else Vectors({})
        for own in vectors if files else ():
            vectors.steering(own, 1).check_fits(
                files.depth, files.shape("hidden_size") or files.shape("n_embd")
            )
        if files and max(self.layers, default=0) >= files.depth:
            raise UserError(f"layers is {list(self.layers)}: the model has 0 to {files.depth - 1}.")
