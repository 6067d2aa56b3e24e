"""Where a direction of the residual stream comes from, as an experiment file says it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from sotlab.engines.config import ModelConfig
from sotlab.engines.files import locate
from sotlab.engines.steering import Probe
from sotlab.errors import UserError
from sotlab.features.config import SaeConfig
from sotlab.features.doses import Direction
from sotlab.runs.folder import Run
from sotlab.runs.settings import Settings
from sotlab.vectors.files import LayerUnknown, load_vectors
from sotlab.vectors.layered import Vectors

if TYPE_CHECKING:
    from sotlab.features.sae import Sae

Record = dict[str, Any]
"""A row of a run's table `feature` or `candidates`: a direction, and what was measured of it."""


class DirectionConfig(Settings):
    """The source of a direction: a run that chose one, an SAE's feature, or a file of vectors."""

    SOURCES: ClassVar[tuple[str, ...]] = ("run", "sae", "vector")
    """The keys of which exactly one is set. A subclass may add more."""

    run: Path | None = None
    """Take the direction that this run of `steering` or `demo` chose."""
    feature: NonNegativeInt | None = None
    """The index of another of that run's candidates, or of a feature of `sae`."""
    sae: SaeConfig | None = None
    """Take the direction from this SAE: its `folder`, or its `release` and `id`, and if needed its
    `hook` and `scale`."""
    vector: Path | None = None
    """Take the direction from this .npy, .safetensors, .pt or .gguf file."""
    first_layer: int | None = Field(None, ge=-1)
    """The layer of row 0, if the file holds a matrix. The embedding is layer -1."""
    key: str | None = None
    """The entry to read, if the file holds several."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        sources = [name for name in self.SOURCES if getattr(self, name)]
        if len(sources) != 1:
            raise ValueError(f"give one of {', '.join(self.SOURCES[:-1])} and {self.SOURCES[-1]}")
        if not self.vector and (self.first_layer, self.key) != (None, None):
            raise ValueError(f"first_layer and key go with a vector, and not with {sources[0]}")
        if self.feature is not None and not (self.run or self.sae):
            raise ValueError(f"a {sources[0]} takes no feature")
        if self.sae and (self.feature is None or not self.sae.is_loaded):
            raise ValueError("an sae needs its folder or release, and a feature")
        return self

    def directions(
        self, layers: Sequence[int] = (), model: ModelConfig | None = None
    ) -> list[Direction]:
        """The direction at each of `layers`, or by default at each layer that its source has."""
        if self.vector:
            vectors = self.vectors(layers, model)
            return [vectors.direction(layer) for layer in vectors]
        if self.sae:
            sae, feature = self.sae_feature()
            direction = Direction.uncalibrated(sae.layer, sae.vector(feature), is_feature=True)
        else:
            direction = Direction.of(self.record())
        if set(layers) - {direction.layer}:
            raise UserError(
                f"{self.run or 'The SAE'} has its direction at layer {direction.layer}, and not at "
                f"{', '.join(map(str, layers))}."
            )
        return [direction]

    def vectors(self, layers: Sequence[int] = (), model: ModelConfig | None = None) -> Vectors:
        """The file's vectors at `layers`, or by default all of them.

        A vector that names no layer goes at each of `layers`, or else at every layer of `model`.
        """
        assert self.vector
        load = partial(load_vectors, self.vector, first_layer=self.first_layer, key=self.key)
        try:
            return load(layer=layers)
        except LayerUnknown:
            if model is None:
                raise
            return load(layer=range(locate(model).depth))

    @property
    def runs(self) -> list[Path]:
        """The earlier runs that it reads."""
        return [self.run] if self.run else []

    def record(self) -> Record:
        """The direction's row in its run's tables."""
        assert self.run
        for record in known_features(Run(self.run)):
            if self.feature in (None, record["feature"]):
                return record
        which = "" if self.feature is None else f" {self.feature} among its candidates"
        raise UserError(f"{self.run} has found no feature{which}.")

    def sae_feature(self, record: Record | None = None) -> tuple["Sae", int]:
        """The loaded SAE and the feature's index. `record` stands in for the run's choice."""
        from sotlab.features.sae import open_sae

        if self.sae and self.feature is not None:
            return open_sae(self.sae, self.sae.folder), self.feature
        assert self.run
        if record is None:
            # Only the SAE is needed, so a feature need not be among the run's candidates.
            known = known_features(Run(self.run))
            if known and self.feature not in (None, *(row["feature"] for row in known)):
                record = known[0] | {"feature": self.feature}
            else:
                record = self.record()
        if not Direction.of(record).is_feature:
            raise UserError(f"{self.run} steered a vector, and has no SAE.")
        return open_sae(*_sae_source(Run(self.run), record)), int(record["feature"])


class ProbeConfig(DirectionConfig):
    """A direction at one or more layers, to be read."""

    layer: (
        NonNegativeInt
        | Annotated[list[NonNegativeInt], Field(min_length=1)]
        | Literal["all"]
        | None
    ) = None
    """A file's vector is used on the residual stream that leaves this layer. You can also give a
    list of layers, or `all` for every layer in the file, or of the model if the file names none."""
    alone: bool = False
    """Read or clamp a feature of a TopK SAE as if no other feature competed with it."""

    @model_validator(mode="after")
    def _fits_its_source(self) -> Self:
        if self.layer is not None and not self.vector:
            raise ValueError("layer goes with a vector: a run and an sae bring their layer")
        if self.alone and self.vector:
            raise ValueError("`alone` is for an SAE's feature, and not for a vector")
        return self

    def probes(self, model: ModelConfig | None = None) -> list[Probe]:
        """A probe for each layer. `model` is needed to put a lone vector at `all` of them."""
        if self.vector:
            vectors = self._vectors_at_layers(model)
            return [vectors.probe(layer) for layer in vectors]
        if self.run and self.feature is None and not (chosen := self.directions()[0]).is_feature:
            return [Probe(chosen.layer, chosen.vector)]
        sae, feature = self.sae_feature()
        return [sae.probe(feature, alone=self.alone)]

    def _vectors_at_layers(self, model: ModelConfig | None) -> Vectors:
        if self.layer == "all":
            return self.vectors(model=model)
        if self.layer is not None:
            return self.vectors([self.layer] if isinstance(self.layer, int) else self.layer)
        vectors = self.vectors()
        if vectors.about.best_layer is not None:
            return self.vectors([vectors.about.best_layer])
        if len(vectors) > 1:
            span = f"{len(vectors)} layers, from {min(vectors)} to {max(vectors)}"
            raise UserError(f"{self.vector} has {span}. Give a layer, several, or `all`.")
        return vectors


class ProbeMetricConfig(ProbeConfig):
    """A probe as a metric. An unsteered model reads each finished reply again."""

    model: ModelConfig | None = None
    """The model that reads, by default the one that the probe was made from."""
    over: Literal["mean", "max", "last"] = "mean"
    """How the readings at the tokens of a reply become one number."""


def known_features(run: Run) -> list[Record]:
    """The direction that a run chose, and then its candidates."""
    run.manifest()  # It refuses a folder that is no run.
    tables = [name for name in ("feature", "candidates") if run.table_path(name).exists()]
    return [record for name in tables for record in run.table(name).to_dict("records")]


def _sae_source(run: Run, record: Record) -> tuple[SaeConfig, Path | None]:
    """The settings and the folder of the SAE that a run's feature belongs to."""
    config = SaeConfig.model_validate(run.stored_settings()["sae"] | {"layer": None})
    source = run.table("saes").set_index("sae").at[record["sae"], "source"]
    located = config.model_copy(update={"hook": record["hook"]})
    return located, None if config.release else Path(source)
