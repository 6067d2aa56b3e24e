"""Vectors by layer, with what is known of them."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sotlab.engines.steering import Mode, Probe, Steering
from sotlab.errors import UserError
from sotlab.features.doses import Direction, DoseUnit
from sotlab.runs.outputs import Output
from sotlab.vectors.about import ABOUT_KEY, About
from sotlab.vectors.gguf_files import write_gguf


class Vectors(dict[int, NDArray[np.float32]]):
    """Steering vectors or probes, as `{layer: vector}`. `source` names them in messages."""

    def __init__(
        self, vectors: Mapping[int, Any], about: About | None = None, source: str = ""
    ) -> None:
        super().__init__(
            {int(layer): np.array(vectors[layer], np.float32) for layer in sorted(vectors)}
        )
        self.about, self.source = about or About(), source

    @classmethod
    def of_gate(cls, probe: Probe, source: str = "") -> Self:
        """A probe file that fires at the same tokens as the probe, which may be a feature's."""
        bias = probe.bias - (probe.threshold or 0)
        return cls({probe.layer: probe.vector}, About(biases={probe.layer: bias}), source)

    def steering(
        self,
        layer: int,
        dose: float,
        unit: DoseUnit | None = None,
        mode: Mode | None = None,
        **gate: Any,
    ) -> Steering:
        """The vector at a dose. It is added, unless `mode` or its file says otherwise.

        `unit` is needed if the residual norms are known, and is otherwise `raw`. For `cap` and
        `clamp`, the dose is the component along the unit vector.
        """
        return replace(self.direction(layer).steering(dose, unit, mode or self.about.mode), **gate)

    def probe(self, layer: int) -> Probe:
        """A probe along the vector, with the layer's bias if this is a probe file."""
        return Probe(layer, self.at(layer), self.about.biases.get(layer, 0.0), source=self.source)

    def direction(self, layer: int) -> Direction:
        """The layer's vector, with what its doses mean."""
        direction = Direction.uncalibrated(layer, self.at(layer), source=self.source)
        if layer not in self.about.residual_norms:
            return direction
        return direction.calibrated(self.about.residual_norms[layer], self.about.calibrated_on)

    def at(self, layer: int) -> NDArray[np.float32]:
        """The layer's vector. A missing one is a `UserError` that lists the layers."""
        if layer not in self:
            layers = ", ".join(map(str, self))
            raise UserError(f"{self.source or 'The set'} has no layer {layer}. It has {layers}.")
        return self[layer]

    def check_meant_to_be_added(self, user: str) -> None:
        """Refuse directions that are meant to be ablated, on behalf of a `user` that adds."""
        if self.about.mode != "add":
            raise UserError(
                f"{self.source} holds directions that are meant to be removed, and {user} adds "
                "them. Give it to `sotlab steer`, or to a speaker as its `steering`."
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .safetensors file or a .gguf control vector. No file is replaced.

        Both keep `about` as JSON under `sotlab.about`. llama.cpp adds every layer in a GGUF file,
        so save only those that you want. It has no layer 0, which goes in the metadata.
        """
        self.write(Output(Path(path), option="path"))

    def write(self, output: Output) -> None:
        """Write them as a command's output, which may replace what that command wrote before."""
        write = _WRITERS[checked_destination(output.path).suffix.lower()]
        with output.replacing() as scratch:
            write(self, self.about, scratch)


def checked_destination(path: Path) -> Path:
    """The path, if vectors can be saved under such a name."""
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise UserError(f"{path}: vectors are saved in a file that ends in .safetensors or .gguf.")
    return path


def _write_safetensors(vectors: Mapping[int, Any], about: About, path: Path) -> None:
    from safetensors.numpy import save

    tensors = {f"layer.{layer}": vector for layer, vector in vectors.items()}
    path.write_bytes(save(tensors, {ABOUT_KEY: about.as_json()}))


_WRITERS = {".safetensors": _write_safetensors, ".gguf": write_gguf}
