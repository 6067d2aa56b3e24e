"""Control vectors in GGUF, as llama.cpp reads them, with the GLP keys of those to be removed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sotlab.errors import UserError
from sotlab.vectors.about import ABOUT_KEY, About

# llama.cpp rejects a whole file that has the tensor `direction.0`, so that layer is kept aside.
_LAYER_0_KEY = "sotlab.direction.0"
_MODES = {"add": "add", "project": "ablate"}
_SUPPORTED = {
    "glp.mode": tuple(_MODES),
    "glp.hook_point": ("residual_stream_post_layer",),
    "glp.rank": (1,),
    "glp.dir_scales": (),
    "glp.layer_scales": (),
}


def read_gguf(path: Path) -> tuple[dict[str, Any], About]:
    """A control vector's tensors by name, and what the file says of them."""
    from gguf import GGUFReader
    from gguf.quants import dequantize

    reader = GGUFReader(path)
    if (kind := reader.fields["general.architecture"].contents()) != "controlvector":
        raise UserError(f"{path}: holds a {kind} model, and not a control vector.")
    fields = {name: field.contents() for name, field in reader.fields.items()}
    for name, values in _SUPPORTED.items():
        if name in fields and fields[name] not in values:
            raise UserError(
                f"{path}: has {name} = {fields[name]!r:.60}, which sotlab cannot apply. It adds or "
                "removes one direction at the stream that leaves each layer."
            )
    tensors = {
        tensor.name: dequantize(tensor.data, tensor.tensor_type) for tensor in reader.tensors
    }
    if _LAYER_0_KEY in fields:
        tensors["direction.0"] = np.array(fields[_LAYER_0_KEY])
    about = About.model_validate_json(fields.get(ABOUT_KEY, "{}"))
    return tensors, about.model_copy(update={"mode": _MODES[fields.get("glp.mode", "add")]})


def write_gguf(vectors: Mapping[int, Any], about: About, path: Path) -> None:
    """Write a control vector that llama.cpp loads, with `about` in its metadata."""
    from gguf import GGUFWriter

    if not (layers := [layer for layer in vectors if layer]):
        raise UserError("A GGUF control vector starts at layer 1. Save layer 0 as .safetensors.")
    writer = GGUFWriter(path, "controlvector")
    writer.add_string("controlvector.model_hint", about.model or "unknown")
    writer.add_uint32("controlvector.layer_count", len(layers))
    writer.add_string(ABOUT_KEY, about.as_json())
    if about.mode == "ablate":
        writer.add_string("glp.mode", "project")
    if 0 in vectors:
        writer.add_array(_LAYER_0_KEY, vectors[0].tolist())
    for layer in layers:
        writer.add_tensor(f"direction.{layer}", vectors[layer])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
