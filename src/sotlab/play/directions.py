"""The features and vectors at hand, and the one vector that a setting adds up from them."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sotlab.engines.steering import Probe, Steering
from sotlab.errors import UserError, suggest
from sotlab.features.doses import Direction
from sotlab.plan.features.pages import feature_name
from sotlab.play.backend import Backend
from sotlab.play.catalogue import Catalogue
from sotlab.play.settings import Dosed, Probed, Setting, Source
from sotlab.vectors.about import About
from sotlab.vectors.layered import Vectors
from sotlab.vectors.making import calibrated


@dataclass(frozen=True)
class Sum:
    """A setting's directions at their doses, as one steering."""

    steering: Steering
    parts: list[str]
    """A sentence on each direction."""

    @property
    def length(self) -> float:
        return self.steering.amounts[0]


class Directions:
    def __init__(
        self, backend: Backend, catalogues: dict[str, Catalogue], vectors: dict[str, Vectors]
    ) -> None:
        self.catalogues, self.vectors, self._backend = catalogues, vectors, backend
        self._measuring: asyncio.Task[Vectors] | None = None

    def catalogue(self, name: str) -> Catalogue:
        return _named(self.catalogues, name, "SAE")

    async def summed(self, setting: Setting) -> Sum | None:
        """None if nothing is added."""
        if not setting.directions:
            return None
        self._backend.check_layer(setting.layer)
        terms, parts = [], []
        for dosed in setting.directions:
            direction = await self._direction(dosed, setting.layer)
            raw = direction.raw(dosed.dose, dosed.unit)
            terms.append(direction.at(raw).scale * direction.vector.astype(float))
            parts.append(_described(dosed, direction, raw))
        if not (total := np.sum(terms, axis=0)).any():
            return None
        gate = setting.gate.for_tokenizer(self._tokenizer, self._backend.name)
        return Sum(Steering(setting.layer, total, **vars(gate)), parts)

    def probe(self, probed: Probed, steered_layer: int) -> tuple[Probe, str]:
        """With a sentence on what it reads."""
        if probed.feature is None:
            layer = steered_layer if probed.layer is None else probed.layer
            along = _named(self.vectors, probed.name, "vector").steering(layer, 1).direction
            probe, reads = Probe(layer, along), f"the component along {_title(probed)}"
        else:
            sae = self.catalogue(probed.name).sae
            probe, reads = sae.probe(probed.feature, alone=True), _title(probed)
            if sae.module.cfg.architecture() == "topk":
                reads += ", as if no other feature of this TopK SAE crowded it out,"
        self._backend.check_layer(probe.layer)
        return probe, f"Colour is {reads} at layer {probe.layer}."

    async def _direction(self, dosed: Dosed, layer: int) -> Direction:
        if dosed.feature is None:
            if dosed.unit == "max_activation":
                raise UserError(f"{dosed.name} is no feature, so it has no largest activation.")
            vectors = _named(self.vectors, dosed.name, "vector")
            direction = Direction.uncalibrated(layer, vectors.probe(layer).vector)
            if layer in vectors.about.residual_norms:
                return _with_norm(direction, vectors.about)
        else:
            direction = self.catalogue(dosed.name).direction(dosed.feature)
            if direction.layer == layer:
                return direction
            direction = replace(direction, layer=layer, median_norm=np.nan)
        if dosed.unit != "residual":
            return direction
        return _with_norm(direction, await self._measure_norms(layer))

    async def _measure_norms(self, layer: int) -> About:
        """At every layer in one pass, when the first is needed."""
        backend = self._backend
        if backend.cannot_read:
            raise UserError(
                f"The residual norm at layer {layer} is not known, so choose another unit. "
                f"{backend.cannot_read}"
            )
        task = self._measuring
        if task is None or (task.done() and task.exception()):
            every = Vectors({own: np.ones(backend.width or 0) for own in backend.layers})
            task = asyncio.create_task(backend.read(partial(calibrated, vectors=every)))
            self._measuring = task
        # Shielded, or each move of a slider would start it again.
        about = (await asyncio.shield(task)).about
        return about.model_copy(update={"calibrated_on": "the synthetic corpus"})

    def _tokenizer(self) -> Any:
        if self._backend.reader is None:
            raise UserError("The tokenizer is on the server, so give the gate's tokens by id.")
        return self._backend.reader.chat.tokenizer


def _named(known: dict[str, Any], name: str, kind: str) -> Any:
    if name not in known:
        raise UserError(f"There is no {kind} {name!r}. {suggest(name, known) if known else ''}")
    return known[name]


def _with_norm(direction: Direction, about: About) -> Direction:
    norm = about.residual_norms[direction.layer]
    return replace(direction, median_norm=norm, calibrated_on=about.calibrated_on)


def _title(source: Source) -> str:
    if source.feature is None:
        return f"the vector {source.name}"
    return feature_name({"sae": source.name, "feature": source.feature})


def _described(dosed: Dosed, direction: Direction, raw: float) -> str:
    title = _title(dosed)
    text = f"{title[0].upper()}{title[1:]} at {dosed.dose:g} {dosed.unit}"
    text += f" has length {abs(raw) * direction.vector_norm:.3g}"
    if np.isnan(direction.median_norm):
        return f"{text}."
    median = f"{direction.median_norm:.3g}, on {direction.calibrated_on}"
    return f"{text}. The median residual norm is {median}."
