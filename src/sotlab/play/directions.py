"""The features and vectors at hand, and the one vector that a setting adds up from them."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sotlab.engines.steering import Probe, Steering
from sotlab.errors import UserError, suggest
from sotlab.features.doses import Direction, unit_needed
from sotlab.features.names import feature_name
from sotlab.plan.gates import firing_above
from sotlab.play.backend import Backend
from sotlab.play.catalogue import Catalogue
from sotlab.play.library import Library
from sotlab.play.settings import Probed, Setting, Source, Term
from sotlab.vectors.layered import Vectors
from sotlab.vectors.making import calibrated


@dataclass(frozen=True)
class Sum:
    """A setting's directions at their doses, as one steering."""

    steering: Steering
    parts: list[str]
    """A sentence on each direction, and on any probe that opens the gate."""

    @property
    def length(self) -> float:
        """The norm of the vector that is added."""
        return self.steering.amounts[0]


class Directions:
    """The SAEs and vectors that the page can name."""

    def __init__(
        self, backend: Backend, catalogues: dict[str, Catalogue], library: Library
    ) -> None:
        self.catalogues, self.library, self._backend = catalogues, library, backend
        self._measuring: asyncio.Task[Vectors] | None = None

    def catalogue(self, name: str) -> Catalogue:
        if name not in self.catalogues:
            advice = suggest(name, self.catalogues) if self.catalogues else ""
            raise UserError(f"There is no SAE {name!r}. {advice}")
        return self.catalogues[name]

    def catalogue_of(self, source: Source) -> Catalogue:
        """The SAE of the feature that the page means. Another run's may have the same name."""
        catalogue = self.catalogue(source.name)
        feature, expected = source.feature, source.digest
        if feature is not None and expected and expected != catalogue.card(feature)["digest"]:
            raise UserError(f"Feature {feature} is another direction in this run's SAE.")
        return catalogue

    async def summed(self, setting: Setting) -> Sum | None:
        """The setting's directions as one steering, or None if nothing is added."""
        if not setting.directions:
            return None
        self._backend.check_layer(setting.layer)
        added, parts = [], []
        for term in map(_with_unit, setting.directions):
            direction = await self._direction(term, setting.layer)
            steering = direction.steering(term.dose, term.unit)
            added.append(steering.scale * steering.vector.astype(float))
            parts.append(_described(term, direction, steering))
        if not (total := np.sum(added, axis=0)).any():
            return None
        gate = setting.gate.for_tokenizer(self._tokenizer, self._backend.name)
        when = None
        if setting.when:
            probe, reads = self.probe(setting.when, setting.layer)
            when = firing_above(probe, setting.when.above)
            parts.append(f"The gate opens only where {reads} is above {setting.when.above:g}.")
        return Sum(Steering(setting.layer, total, **vars(gate), when=when), parts)

    def probe(self, probed: Probed, steered_layer: int) -> tuple[Probe, str]:
        """A probe that colours the replies or opens the gate, and what it reads, in words."""
        if probed.feature is None:
            layer = steered_layer if probed.layer is None else probed.layer
            vectors = self.library.named(probed)
            if vectors.about.biases:
                probe, reads = vectors.probe(layer), f"the reading of the probe {probed.name}"
            else:
                probe = Probe(layer, Steering(layer, vectors.at(layer)).direction)
                reads = f"the component along {_title(probed)}"
        else:
            sae = self.catalogue_of(probed).sae
            probe, reads = sae.probe(probed.feature, alone=True), _title(probed)
            if sae.module.cfg.architecture() == "topk":
                reads += ", as if no other feature of this TopK SAE crowded it out,"
        self._backend.check_layer(probe.layer)
        return probe, f"{reads} at layer {probe.layer}"

    async def _direction(self, term: Term, layer: int) -> Direction:
        """The term's direction at that layer, with the residual norm there if its unit needs it."""
        if term.feature is None:
            if term.unit == "max_activation":
                raise UserError(f"{term.name} is no feature, so it has no largest activation.")
            direction = self.library.named(term).direction(layer)
        else:
            direction = self.catalogue_of(term).direction(term.feature)
            if direction.layer != layer:
                direction = replace(direction, layer=layer, median_norm=np.nan)
        if direction.is_calibrated or term.unit != "residual":
            return direction
        norms = await self._measure_norms(layer)
        return direction.calibrated(norms[layer], "the synthetic corpus")

    async def _measure_norms(self, layer: int) -> dict[int, float]:
        """The median residual norm at every layer, measured when the first one is needed."""
        backend = self._backend
        if backend.cannot_read:
            raise UserError(
                f"The residual norm at layer {layer} is not known, so choose another unit. "
                f"{backend.cannot_read}"
            )
        task = self._measuring
        if task is None or (task.done() and task.exception()):
            stand_ins = Vectors(dict.fromkeys(backend.layers, np.ones(backend.width or 0)))
            task = asyncio.create_task(backend.read(partial(calibrated, vectors=stand_ins)))
            self._measuring = task
        # Shielded, or each move of a slider would start it again.
        return (await asyncio.shield(task)).about.residual_norms

    def _tokenizer(self) -> Any:
        if self._backend.reader is None:
            raise UserError("The tokenizer is on the server, so give the gate's tokens by id.")
        return self._backend.reader.chat.tokenizer


def _with_unit(term: Term) -> Term:
    """A run's feature is dosed in `residual`. A vector could take either, as norms are measured."""
    if term.unit is None and term.feature is None:
        raise unit_needed(_title(term))
    return term.model_copy(update={"unit": term.unit or "residual"})


def _title(source: Source) -> str:
    if source.feature is None:
        return f"the vector {source.name}"
    return feature_name({"sae": source.name, "feature": source.feature})


def _described(term: Term, direction: Direction, steering: Steering) -> str:
    title = _title(term)
    text = f"{title[0].upper()}{title[1:]} at {term.dose:g} {term.unit}"
    text += f" has length {abs(steering.amounts[0]):.3g}"
    if not direction.is_calibrated:
        return f"{text}."
    median = f"{direction.median_norm:.3g}, on {direction.calibrated_on}"
    return f"{text}. The median residual norm is {median}."
