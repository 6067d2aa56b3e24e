"""A speaker's steering and probes as an experiment file describes them."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from sotlab.engines.config import ModelConfig
from sotlab.engines.files import locate
from sotlab.engines.interventions.gates import Ends, Gate, SteeredTokens, Window
from sotlab.engines.steering import Mode, Probe, Steering
from sotlab.errors import UserError
from sotlab.features.config import SaeConfig
from sotlab.features.doses import Direction, DoseUnit, random_direction
from sotlab.plan.features.config import OTHER
from sotlab.runs.config import read_config
from sotlab.runs.folder import Run
from sotlab.runs.settings import ADDED, Role, Settings
from sotlab.vectors.files import LayerUnknown, load_vectors, stored_mode
from sotlab.vectors.layered import Vectors

if TYPE_CHECKING:
    from sotlab.features.sae import Sae


class ProbeConfig(Settings):
    run: Path | None = None
    """Take the direction from the feature that this run of `steering` or `demo` chose."""
    feature: NonNegativeInt | None = None
    """The index of another of that run's candidate features, or of a feature of `sae`."""
    sae: Annotated[SaeConfig | None, ADDED] = None
    """Take the direction from a feature of this SAE. Give its `folder`, or its `release` and `id`,
    and if needed its `hook` and `scale`."""
    vector: Path | None = None
    """Take the direction from this .npy, .safetensors, .pt or .gguf file."""
    layer: (
        NonNegativeInt
        | Annotated[list[NonNegativeInt], Field(min_length=1)]
        | Literal["all"]
        | None
    ) = None
    """That vector is used on the residual stream that leaves this layer. You can also give a list
    of layers, or `all` for every layer in the file, or of the model if the file names none."""
    first_layer: Annotated[int | None, Field(ge=-1), ADDED] = None
    """The layer of row 0, if the file holds a matrix. The embedding is layer -1."""
    key: Annotated[str | None, ADDED] = None
    """The entry to read, if the file holds several."""
    alone: Annotated[bool, ADDED] = False
    """Read or clamp a feature of a TopK SAE as if no other feature competed with it."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        of_file = (self.layer, self.first_layer, self.key) != (None, None, None)
        if [self.run, self.vector, self.sae].count(None) != 2 or (of_file and not self.vector):
            raise ValueError("give a run, a vector with its layer, or an sae with its feature")
        if self.vector and (self.feature is not None or self.alone):
            raise ValueError("a vector takes no feature, and no `alone`")
        if self.sae and (self.feature is None or not self.sae.is_loaded):
            raise ValueError("an sae needs its folder or release, and a feature")
        return self

    def probes(self, model: ModelConfig | None = None) -> list[Probe]:
        """One for each layer. `model` is needed to put a lone vector at `all` of them."""
        if self.vector:
            vectors = self._vectors(model)
            return [vectors.probe(layer) for layer in vectors]
        sae, feature = self._feature()
        return [sae.probe(feature, alone=self.alone)]

    def record(self) -> dict[str, Any]:
        """The feature's row in its run's tables."""
        assert self.run
        for row in known_features(Run(self.run)):
            if self.feature in (None, row["feature"]):
                return row
        which = "" if self.feature is None else f" {self.feature} among its candidates"
        raise UserError(f"{self.run} has found no feature{which}.")

    def _vectors(self, model: ModelConfig | None) -> Vectors:
        assert self.vector
        load = partial(load_vectors, self.vector, first_layer=self.first_layer, key=self.key)
        if self.layer == "all":
            try:
                return load()
            except LayerUnknown:
                if model is None:
                    raise
                return load(layer=range(locate(model).depth))
        found = load(layer=self.layer)
        if self.layer is None and len(found) > 1:
            span = f"{len(found)} layers, from {min(found)} to {max(found)}"
            raise UserError(f"{self.vector} has {span}. Give a layer, several, or `all`.")
        return found

    def _feature(self, record: dict[str, Any] | None = None) -> tuple["Sae", int]:
        from sotlab.features.sae import open_sae

        if self.sae and self.feature is not None:
            return open_sae(self.sae, self.sae.folder), self.feature
        assert self.run
        record = record or self.record()
        return open_sae(*sae_source(Run(self.run), record)), int(record["feature"])


class SteeringConfig(ProbeConfig):
    dose: float
    """The steering strength: how much to add, the fraction to ablate, or the level at which to cap
    or clamp."""
    unit: DoseUnit | None = None
    """The unit of `dose`: `residual`, `max_activation`, `raw` or `norm`. By default it is
    `residual` for a run's feature, and otherwise `raw`."""
    mode: Mode = "add"
    """The operation. `add` adds the vector, `ablate` removes the component along it, `cap` limits
    that component, and `clamp` sets that component or an SAE's feature. For a file of directions
    that are meant to be removed, the default is `ablate`."""
    tokens: Annotated[SteeredTokens | None, Role.RESULTS] = None
    """Which tokens are steered: `generated`, `all`, `prompt`, `reasoning` or `answer`. By default
    `generated`. A `run` brings the gate that it chose, unless you set this, `only_at` or
    `window`."""
    only_at: Annotated[list[NonNegativeInt] | Ends | None, ADDED] = None
    """Among those tokens, steer only at `sentence_ends`, at `paragraph_ends`, or at a list of token
    ids."""
    window: Annotated[Window | None, ADDED] = None
    """Among those tokens, steer only the positions in the slice `[start, stop]`."""
    instead: Annotated[Literal["random", "other"] | None, ADDED] = None
    """Steer with a control of the same norm: a `random` direction, or an `other` feature of similar
    density."""
    draw: Annotated[NonNegativeInt, ADDED] = 0
    """Which such control to take. Speakers with different draws get different vectors."""

    @model_validator(mode="before")
    @classmethod
    def _with_the_source_s_defaults(cls, given: Any) -> Any:
        """A run's gate is left to `resolve`, since that run may have yet to be built."""
        if not isinstance(given, dict) or given.get("run"):
            return given
        if "mode" not in given and isinstance(file := given.get("vector"), str | Path):
            given = given | {"mode": stored_mode(Path(file))}
        return given | {"tokens": given.get("tokens") or "generated"}

    @model_validator(mode="after")
    def _fits_its_source(self) -> Self:
        if self.vector and self.unit == "max_activation":
            raise ValueError("a vector is no feature, so it has no unit max_activation")
        if self.sae and self.unit not in (None, "raw", "norm"):
            raise ValueError("only a run has calibrated its SAE, so the unit is raw or norm")
        if (not self.run and self.instead == "other") or (self.draw and not self.instead):
            raise ValueError("`instead: other` needs a run, and `draw` needs `instead`")
        if self.feature is not None and self.instead == "other":
            raise ValueError("other features are matched to the run's own choice: remove `feature`")
        if self.mode == "ablate" and self.unit:
            raise ValueError("an ablation's dose is a share, and has no unit")
        if self.alone and self.mode != "clamp":
            raise ValueError("`alone` is for clamp and for probes")
        try:
            Gate.checked(self.tokens or "generated", self.only_at, self.window)
        except UserError as error:
            raise ValueError(str(error).rstrip(".")) from None
        return self

    def resolve(
        self, record: dict[str, Any] | None = None, *, model: ModelConfig | None = None
    ) -> list[Steering]:
        """One for each layer. `record` is a feature of the run that its tables may lack."""
        gate = self._gate()
        if self.vector:
            vectors, unit = self._vectors(model), self.unit or "raw"
            found = [vectors.steering(n, self.dose, unit, self.mode, **gate) for n in vectors]
        else:
            found = [replace(self._of_feature(record), **gate)]
        if self.instead == "other":
            other = Direction.of(self.record()).towards(self._other()).vector
            return [replace(own, vector=other) for own in found]
        if self.instead:  # Each layer has its own, as it has its own vector.
            names = [(self.draw, own.layer) if found[1:] else (self.draw,) for own in found]
            return [at_random(own, *name) for own, name in zip(found, names, strict=True)]
        return found

    def _gate(self) -> dict[str, Any]:
        """Any setting that is given replaces a run's chosen gate as a whole."""
        gate = {"tokens": self.tokens, "only_at": self.only_at, "window": self.window}
        if self.tokens:
            return gate
        assert self.run
        (run := Run(self.run)).manifest()
        settings = read_config(run.config_path).get("steering") or {}
        gate["tokens"] = settings.get("tokens", "generated")
        if self.only_at or self.window or not run.table_path("feature").exists():
            return gate
        return gate | json.loads(run.table("feature").iloc[0].get("gate", "{}"))

    def _of_feature(self, record: dict[str, Any] | None) -> Steering:
        if self.sae:
            sae, feature = self._feature()
            direction, unit = Direction.uncalibrated(sae.layer, sae.vector(feature)), "raw"
        else:
            direction, unit = Direction.of(record or self.record()), "residual"
        if self.mode == "ablate":
            return Steering(direction.layer, direction.vector, self.dose, self.mode)
        raw = direction.raw(self.dose, self.unit or unit)  # type: ignore[arg-type]
        if self.mode == "clamp":
            sae, feature = self._feature(record)
            return sae.clamp(feature, raw, alone=self.alone)
        scale = raw * direction.vector_norm if self.mode == "cap" else raw
        return Steering(direction.layer, direction.vector, scale, self.mode)

    def other_features(self) -> list[dict[str, Any]]:
        """The run's control features that are not conversational, the nearest in density first."""
        assert self.run
        run = Run(self.run)
        if not run.table_path("directions").exists():
            return []
        return [row for row in run.table("directions").to_dict("records") if row["kind"] == OTHER]

    def _other(self) -> Any:
        if self.draw >= len(pool := self.other_features()):
            raise UserError(
                f"{self.run} has {len(pool)} other features of like density, so no draw "
                f"{self.draw}. Name a run of `steering`, and raise its rating.features and "
                "steering.matched_features."
            )
        return pool[self.draw]["vector"]


def at_random(steering: Steering, *name: str | int) -> Steering:
    """The same push, in a direction that `name` decides."""
    return replace(steering, vector=random_direction(steering.vector, "speaker", *name))


def sae_source(run: Run, record: dict[str, Any]) -> tuple[SaeConfig, Path | None]:
    """The settings and the folder of the SAE that a run's feature belongs to."""
    config = SaeConfig.model_validate(read_config(run.config_path)["sae"] | {"layer": None})
    source = run.table("saes").set_index("sae").at[record["sae"], "source"]
    located = config.model_copy(update={"hook": record["hook"]})
    return located, None if config.release else Path(source)


def known_features(run: Run) -> list[dict[str, Any]]:
    """The one that the run chose, then its candidates."""
    run.manifest()
    tables = [name for name in ("feature", "candidates") if run.table_path(name).exists()]
    return [row for name in tables for row in run.table(name).to_dict("records")]
