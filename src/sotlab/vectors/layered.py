"""Vectors by layer, with what is known of them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from sotlab.engines.steering import Mode, Probe, Steering
from sotlab.errors import UserError, suggest
from sotlab.features.doses import Direction, DoseUnit
from sotlab.runs.outputs import Output
from sotlab.vectors.about import ABOUT_KEY, About
from sotlab.vectors.gguf_files import write_gguf


class Vectors(dict[int, NDArray[np.float32]]):
    """`{layer: vector}`. `source` names them in messages."""

    def __init__(
        self, vectors: Mapping[int, Any], about: About | None = None, source: str = ""
    ) -> None:
        super().__init__({int(n): np.array(vectors[n], np.float32) for n in sorted(vectors)})
        self.about, self.source = about or About(), source

    def steering(
        self, layer: int, dose: float, unit: DoseUnit = "raw", mode: Mode | None = None, **gate: Any
    ) -> Steering:
        """The vector at a dose. It is added, unless `mode` or its file says otherwise.

        For `cap` and `clamp`, the dose is the component along the unit vector.
        """
        vector, mode = self.at(layer), mode or self.about.mode
        if unit not in (units := get_args(DoseUnit)):
            raise UserError(f"Unknown unit {unit!r}. {suggest(unit, units)}")
        if mode == "ablate" and unit != "raw":
            raise UserError("An ablation's dose is a share, and has no unit.")
        if unit == "residual" and layer not in self.about.residual_norms:
            raise UserError(
                f"{self.source or 'The vector'} does not hold the residual norm at layer {layer}, "
                "which the unit `residual` needs. Measure it: sotlab vector MODEL --calibrate FILE"
            )
        length = float(np.linalg.norm(vector.astype(float))) if mode == "add" else 1.0
        norm = self.about.residual_norms.get(layer, 1.0)
        raw = Direction(layer, vector, length or 1.0, norm, None, self.source).raw(dose, unit)
        return Steering(layer, vector, raw, mode, **gate, source=self.source)

    def probe(self, layer: int) -> Probe:
        return Probe(layer, self.at(layer), source=self.source)

    def at(self, layer: int) -> NDArray[np.float32]:
        if layer not in self:
            layers = ", ".join(map(str, self))
            raise UserError(f"{self.source or 'The set'} has no layer {layer}. It has {layers}.")
        return self[layer]

    def check_meant_to_be_added(self, user: str) -> None:
        if self.about.mode != "add":
            raise UserError(
                f"{self.source} holds directions that are meant to be removed, and {user} adds "
                "them. Give it to `sotlab steer`, or to a speaker as its `steering`."
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """As safetensors, or as a GGUF control vector, by the file's name. It replaces nothing."""
        self.write(Output(Path(path), option="path"))

    def write(self, output: Output) -> None:
        write = _WRITERS[checked_destination(output.path).suffix.lower()]
        with output.replacing() as scratch:
            write(self, self.about, scratch)


def checked_destination(path: Path) -> Path:
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise UserError(f"{path}: vectors are saved in a file that ends in .safetensors or .gguf.")
    return path


def _write_safetensors(vectors: Mapping[int, Any], about: About, path: Path) -> None:
    from safetensors.numpy import save

    tensors = {f"layer.{layer}": vector for layer, vector in vectors.items()}
    path.write_bytes(save(tensors, {ABOUT_KEY: about.as_json()}))


_WRITERS = {".safetensors": _write_safetensors, ".gguf": write_gguf}
