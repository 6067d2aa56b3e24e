"""Steering vectors from the files that people have. Layers are never guessed."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sotlab.errors import UserError, suggest
from sotlab.text.lfs import refuse_lfs_pointer
from sotlab.text.limits import DEPTH, VECTOR_NUMBERS
from sotlab.vectors.about import ABOUT_KEY, About
from sotlab.vectors.gguf_files import read_gguf
from sotlab.vectors.layered import Vectors

_NAMES_A_LAYER = re.compile(
    r"(?:^|/)(?:(?:model\.)?(?:layers?|blocks?|direction)[._ ]?)?"
    r"(\d+)(?:\.hook_resid_(post|pre))?$",
    re.IGNORECASE,
)
_CLASS_OF_A_MEAN = re.compile(r"[^/]+(?=[/.]mean(?:$|[/.]))")
_FIRST_LAYER = (
    "Give first_layer: 0 if row 0 is the output of the first block, or -1 if it is the embedding, "
    "as in transformers' hidden_states and in persona vectors."
)


class LayerUnknown(UserError):
    """A file holds one vector, and nothing says where it goes."""


def load_vectors(
    path: str | os.PathLike[str],
    *,
    layer: int | Sequence[int] | None = None,
    first_layer: int | None = None,
    key: str | None = None,
) -> Vectors:
    """`{layer: vector}` from a .npy, .safetensors, .pt or .gguf file.

    `layer` picks one or several, or places a file's only vector at each. `first_layer` is the layer
    that a matrix's row 0 belongs to, or that a file's own number 0 means. `key` picks among named
    entries. A probe file is such a file with a bias at each layer, which `Vectors.probe` adds.

    These forms are read:

    - A GGUF control vector, as from llama.cpp, repeng or EasySteer. `direction.N` is layer N. With
      `glp.mode = project` its directions are ablated unless a `mode` is named.
    - Entries named by layer, as `12`, `layers.12`, `blocks.12.hook_resid_post` or `{layer,
      vector}`.
    - One vector, or a matrix [layers, width].
    - A `mean` for each class and for `overall`, as from Venhoff et al. The vector is the mean of
      the class `key` minus the overall one.
    """
    path, layers = Path(path), [] if layer is None else np.atleast_1d(layer).tolist()
    in_file, about = _read(path)
    entries = in_file
    if key is not None:
        entries = {name: array for name, array in in_file.items() if f"/{key}/" in f"/{name}/"}
        if not entries:
            raise UserError(f"{path}: has no entry {key!r}. {suggest(key, in_file)[:300]}")
    if not entries:
        raise UserError(f"{path}: holds no vector.")
    if sum(int(np.prod(array.shape)) for array in entries.values()) > VECTOR_NUMBERS:
        raise UserError(
            f"{path}: holds more than {VECTOR_NUMBERS:,} numbers. Is it a file of steering vectors?"
        )
    arrays = {name: _direction(path, name, in_file) for name in entries}
    vectors = _by_layer(path, arrays, layers, first_layer)
    if len(widths := sorted({len(vector) for vector in vectors.values()})) > 1:
        raise UserError(f"{path}: has vectors of shape [{widths[0]}] and of shape [{widths[-1]}].")
    if not_finite := [number for number in vectors if not np.isfinite(vectors[number]).all()]:
        raise UserError(
            f"{path}: the vector for layer {not_finite[0]} holds numbers that are not finite."
        )
    loaded = Vectors(vectors, about.shifted(first_layer or 0), str(path))
    if loaded.about.biases and (unbiased := loaded.keys() - loaded.about.biases.keys()):
        raise UserError(f"{path}: is a probe file, and has no bias for layer {min(unbiased)}.")
    picked = {number: loaded.at(number) for number in layers or loaded}
    return Vectors(picked, loaded.about, str(path))


def stored_about(path: Path) -> About | None:
    """What a file says of its vectors. None if it cannot be read, which `load_vectors` explains."""
    if path.suffix.lower() not in (".gguf", ".safetensors"):
        return About()
    try:
        return _read(path)[1]
    except UserError:
        return None


def _direction(path: Path, name: str, entries: Mapping[str, Any]) -> Any:
    """An entry's numbers. A class's mean activation gives a direction only less the overall one."""
    array, overall = _numbers(path, entries[name]), _CLASS_OF_A_MEAN.sub("overall", name)
    if overall == name or overall not in entries:
        return array
    if (baseline := _numbers(path, entries[overall])).shape != array.shape:
        raise UserError(f"{path}: {name} and {overall} differ in shape.")
    return array - baseline


def _by_layer(
    path: Path, arrays: Mapping[str, Any], layers: list[int], first_layer: int | None
) -> dict[int, Any]:
    """A file's entries as `{layer: vector}`: named by layer, one lone vector, or a matrix."""
    named = {name: _layer_in(name) for name in arrays}
    (name, array), *others = arrays.items()
    if others and (None in named.values() or len(set(named.values())) < len(named)):
        names = ", ".join(list(arrays)[:8]) + (" and more" if len(arrays) > 8 else "")
        raise UserError(f"{path}: its entries are not one for each layer ({names}). Give a key.")
    if named[name] is not None and all(entry.ndim == 1 for entry in arrays.values()):
        numbered = {number: arrays[key] for key, number in named.items() if number is not None}
    elif others or array.ndim > 2:
        shape = max((list(entry.shape) for entry in arrays.values()), key=len)
        raise UserError(f"{path}: holds the shape {shape}. Give [width], or [layers, width].")
    elif array.ndim == 1:
        if not layers and first_layer is None:
            raise LayerUnknown(
                f"{path}: holds one vector, and does not say for which layer. Give it."
            )
        return dict.fromkeys(layers or [first_layer or 0], array)
    elif first_layer is None:
        shape = list(array.shape)
        raise UserError(f"{path}: has the shape {shape}, and no layer numbers. {_FIRST_LAYER}")
    else:
        numbered = dict(enumerate(array))
    shifted = {number + (first_layer or 0): vector for number, vector in numbered.items()}
    if not (steerable := {number: vector for number, vector in shifted.items() if number >= 0}):
        raise UserError(f"{path}: holds only a vector of the embedding, which cannot be steered.")
    return steerable


def _layer_in(name: str) -> int | None:
    """The layer that an entry's name gives, if any."""
    if not (match := _NAMES_A_LAYER.search(name)):
        return None
    # The stream that enters a block is the one that leaves the block before it.
    return int(match[1]) - 1 if match[2] == "pre" else int(match[1])


def _numbers(path: Path, array: Any) -> Any:
    """An array or a tensor as a float32 array, without axes of length one."""
    is_tensor = hasattr(array, "detach")
    if array.is_complex() if is_tensor else array.dtype.kind not in "fiu":
        raise UserError(f"{path}: holds {array.dtype}, and not real numbers.")
    array = array.detach().float().numpy() if is_tensor else np.array(array, np.float32)
    return np.atleast_1d(array.squeeze())


def _read(path: Path) -> tuple[dict[str, Any], About]:
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        raise UserError(f"{path}: vectors are read from files that end in {', '.join(_READERS)}.")
    try:
        refuse_lfs_pointer(path)
        return _READERS[suffix](path)
    except UserError:
        raise
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror or error}.") from None
    except Exception as error:  # Each library has errors of its own for a damaged file.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{path}: not a {suffix} file of numbers ({cause:.200}).") from None


def _read_npy(path: Path) -> tuple[dict[str, Any], About]:
    """The file is mapped, so its size is known before it is read. A pickle is never opened."""
    return {"": np.lib.format.open_memmap(path, mode="r")}, About()


def _read_safetensors(path: Path) -> tuple[dict[str, Any], About]:
    from safetensors import safe_open

    with safe_open(path, "pt") as file:
        names, about = file.keys(), (file.metadata() or {}).get(ABOUT_KEY, "{}")
        return {name: file.get_tensor(name) for name in names}, About.model_validate_json(about)


def _read_pt(path: Path) -> tuple[dict[str, Any], About]:
    from pickle import UnpicklingError

    import torch

    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except UnpicklingError:
        raise UserError(
            f"{path}: holds more than tensors, or is damaged. Other objects could run code, so "
            "they are not read. Save the tensors alone."
        ) from None
    return dict(_flattened(saved, ())), About()


def _flattened(saved: Any, names: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """Each tensor in nested lists and dicts, under its keys joined by slashes."""
    import torch

    if isinstance(saved, list | tuple) and saved and all(map(torch.is_tensor, saved)):
        saved = torch.stack(list(saved))
    if torch.is_tensor(saved):
        if saved.ndim:
            yield "/".join(names), saved
    elif isinstance(saved, dict) and len(names) < DEPTH:
        if type(saved.get("layer")) is int and "vector" in saved:
            saved = {saved["layer"]: saved["vector"]}
        for name, child in saved.items():
            yield from _flattened(child, (*names, str(name)))


_READERS = {
    ".npy": _read_npy,
    ".safetensors": _read_safetensors,
    ".pt": _read_pt,
    ".pth": _read_pt,
    ".gguf": read_gguf,
}
