"""A direction that needs no search of an SAE: one that is stored, or a recipe that makes one."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from sotlab.engines.files import ModelFiles
from sotlab.errors import UserError
from sotlab.features.config import OWN
from sotlab.features.doses import Direction
from sotlab.plan.directions import DirectionConfig
from sotlab.vectors.contrast import Method
from sotlab.vectors.examples import Passage, read_spans
from sotlab.vectors.pairs import read_pairs

_GO_WITH = {
    "method": ("pairs", "spans"),
    "at": ("pairs", "spans"),
    "count": ("spans",),
    "label": ("spans",),
    "judge": ("spans",),
}
"""Each option of a recipe, with the sources that take it."""


class RecipeConfig(DirectionConfig):
    """A direction at the layers to be searched, which a run loads or makes for itself."""

    SOURCES: ClassVar[tuple[str, ...]] = (*DirectionConfig.SOURCES, "pairs", "spans", "gradient")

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
    """With `spans`, use only this many traces: the first that have the label."""
    method: Method = "mean"
    """`mean` takes the difference of means, and `pca` the first principal axis of the
    differences."""
    at: Literal["span", "last", "before"] = "span"
    """Where activations are read: averaged over the `span`, at its `last` token, or at the token
    `before` it."""

    @model_validator(mode="after")
    def _options_fit_the_source(self) -> Self:
        source = next(name for name in self.SOURCES if getattr(self, name))
        options = self.model_dump(include=set(_GO_WITH), exclude_defaults=True)
        if misplaced := [name for name in options if source not in _GO_WITH[name]]:
            raise ValueError(f"{misplaced[0]} does not go with {source}")
        if self.spans and (self.spans == OWN) == bool(self.label):
            raise ValueError("spans from a file or a run need a label, and `own` takes none")
        if self.pairs and self.at == "before":
            raise ValueError("at: pairs are read at `span` or `last`")
        return self

    @property
    def is_stored(self) -> bool:
        """Whether the direction exists already, in a file, a run or an SAE."""
        return bool(self.vector or self.run or self.sae)

    @property
    def is_toward_target(self) -> bool:
        """Whether the direction is made from the target that `search` names."""
        return self.gradient or self.spans == OWN

    @property
    def description(self) -> str:
        """The direction in words."""
        if self.vector:
            return self.vector.name
        if self.sae:
            return f"feature {self.feature} of {self.sae.folder or self.sae.release}"
        if self.run:
            which = "the choice" if self.feature is None else f"feature {self.feature}"
            return f"{which} of {self.run}"
        if self.gradient:
            return "the gradient toward the target"
        how = "the difference of means" if self.method == "mean" else "the principal difference"
        if self.spans == OWN:
            return f"{how} between the model's own sentences with and without the target"
        return f"{how} of {self.pairs.name if self.pairs else f'{self.label} in {self.spans}'}"

    def stored(self, layers: Sequence[int] = ()) -> list[Direction]:
        """A stored direction at its own `layers`, or else at these, or else wherever it has any."""
        layers = self.layers or layers
        if self.vector:
            self.vectors(layers).check_meant_to_be_added("the study `steering`")
        return self.directions(layers)

    def examples(self) -> list[Passage]:
        """The pairs or the labelled traces in the user's files."""
        if self.pairs:
            return read_pairs(self.pairs)
        assert isinstance(self.spans, Path) and self.label
        return read_spans(self.spans, self.label, self.judge)[: self.count]

    def check(self, files: ModelFiles | None, layers: Sequence[int] = ()) -> None:
        """Refuse files that cannot be read, and a direction that does not fit the model.

        `files` are the model's, or None if it has not been downloaded.
        """
        if self.pairs or isinstance(self.spans, Path):
            self.examples()
        directions = self.stored(layers) if self.is_stored else []
        if files is None:
            return
        for direction in directions:
            direction.steering(1, "raw").check_fits(files.depth, files.width)
        if max(self.layers, default=0) >= files.depth:
            raise UserError(f"layers is {list(self.layers)}: the model has 0 to {files.depth - 1}.")
