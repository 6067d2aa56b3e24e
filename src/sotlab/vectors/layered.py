"""Vectors by layer, with what is known of them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, PositiveFloat

from sotlab.engines.steering import Mode, Probe, Steering
from sotlab.errors import UserError, suggest
from sotlab.features.doses import Direction, DoseUnit
from sotlab.runs.atomic import replacing

ABOUT_KEY = "sotlab.about"


class About(BaseModel):
    """Stored with the vectors, as JSON."""

    model: str = ""
    method: str = ""
    separation: dict[int, dict[str, float]] = {}
    """By layer, on examples that the vector was not fitted to."""
    residual_norms: dict[int, PositiveFloat] = {}
    """The median by layer, without attention sinks."""
    calibrated_on: str = ""


class Vectors(dict[int, NDArray[np.float32]]):
    """`{layer: vector}`. `source` names them in messages."""

    def __init__(
        self, vectors: Mapping[int, Any], about: About | None = None, source: str = ""
    ) -> None:
        super().__init__({int(n): np.array(vectors[n], np.float32) for n in sorted(vectors)})
        self.about, self.source = about or About(), source

    def steering(
        self, layer: int, dose: float, unit: DoseUnit = "raw", mode: Mode = "add", **gate: Any
    ) -> Steering:
        """For `cap` and `clamp`, the dose is the component along the unit vector."""
        vector = self.at(layer)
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

    def save(self, path: str | os.PathLike[str]) -> None:
        """As safetensors, or as a GGUF control vector, by the file's name."""
        write = _WRITERS[checked_destination(Path(path)).suffix.lower()]
        with replacing(Path(path)) as scratch:
            write(self, scratch)


def checked_destination(path: Path) -> Path:
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise UserError(f"{path}: vectors are saved in a file that ends in .safetensors or .gguf.")
    return path


def _write_safetensors(vectors: Vectors, path: Path) -> None:
    from safetensors.numpy import save

    tensors = {f"layer.{layer}": vector for layer, vector in vectors.items()}
    path.write_bytes(save(tensors, {ABOUT_KEY: vectors.about.model_dump_json()}))


def _write_gguf(vectors: Vectors, path: Path) -> None:
    from gguf import GGUFWriter

    writer = GGUFWriter(path, "controlvector")
    writer.add_string("controlvector.model_hint", vectors.about.model or "unknown")
    writer.add_uint32("controlvector.layer_count", len(vectors))
    writer.add_string(ABOUT_KEY, vectors.about.model_dump_json())
    for layer, vector in vectors.items():
        writer.add_tensor(f"direction.{layer}", vector)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


_WRITERS = {".safetensors": _write_safetensors, ".gguf": _write_gguf}
