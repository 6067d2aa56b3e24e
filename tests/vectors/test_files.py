import struct

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from sotlab import SteeringConfig, UserError, Vectors, load_vectors
from sotlab.vectors.about import About

ROWS = torch.arange(12.0).reshape(3, 4) + 1


def as_lists(vectors):
    return {layer: vector.tolist() for layer, vector in vectors.items()}


def rows_at(*layers, first=0):
    return dict(zip(layers, ROWS[first:].tolist(), strict=False))


def saved(path, content):
    if path.suffix == ".npy":
        np.save(path, content.numpy())
    elif path.suffix == ".safetensors":
        save_file({name: own.clone() for name, own in content.items()}, path)
    else:
        torch.save(content, path)
    return path


CAPPING = {
    "vectors": {f"axis_{n}": {"layer": 7 + n, "vector": ROWS[n].bfloat16()} for n in range(2)},
    "experiments": [{"id": "p25", "interventions": [{"vector": "axis_0", "cap": 3.5}]}],
}
BY_LABEL = {name: {"mean": sign * ROWS, "count": 5} for name, sign in (("doubt", 1), ("all", -1))}
WITH_OVERALL = {"overall": {"mean": ROWS * 0 + 50}, "doubt": {"mean": ROWS + 50, "count": 5}}


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("v.npy", ROWS[0].double(), {"layer": 5}, rows_at(5)),
        ("v.npy", ROWS[:1], {"layer": 5}, rows_at(5)),
        ("v.npy", ROWS, {"first_layer": 0}, rows_at(0, 1, 2)),
        ("persona.pt", ROWS.half(), {"first_layer": -1}, rows_at(0, 1, first=1)),
        ("persona.pt", ROWS[:, None], {"first_layer": -1, "layer": 1}, rows_at(1, first=2)),
        ("v.pt", list(ROWS), {"first_layer": 4}, rows_at(4, 5, 6)),
        ("v.PT", torch.nn.Parameter(ROWS[0]), {"layer": 0}, rows_at(0)),
        ("v.pt", {10: ROWS[1], 2: ROWS[0]}, {}, rows_at(2, 10)),
        ("v.pt", {"layer_activations": {3: ROWS[0]}, "layer_type": "block"}, {}, rows_at(3)),
        ("axis.pt", {"axis": ROWS, "metadata": {"n": 3}}, {"first_layer": 0}, rows_at(0, 1, 2)),
        ("capping.pt", CAPPING, {}, rows_at(7, 8)),
        ("means.pt", BY_LABEL, {"key": "doubt", "first_layer": 0}, rows_at(0, 1, 2)),
        ("means.pt", WITH_OVERALL, {"key": "doubt", "first_layer": 0}, rows_at(0, 1, 2)),
        ("means.pt", WITH_OVERALL, {"key": "doubt/mean", "first_layer": 0}, rows_at(0, 1, 2)),
        ("v.npy", ROWS[0], {"layer": [1, 2]}, rows_at(1) | rows_at(2)),
        ("v.npy", ROWS, {"first_layer": 0, "layer": [1, 2]}, rows_at(1, 2, first=1)),
        ("v.safetensors", {"layers.3": ROWS[0], "layers.12": ROWS[1]}, {}, rows_at(3, 12)),
        ("v.safetensors", {"blocks.3.hook_resid_pre": ROWS[0].bfloat16()}, {}, rows_at(2)),
        ("v.safetensors", {"vector": ROWS[0]}, {"layer": 9}, rows_at(9)),
    ],
)
def test_each_published_layout_is_read(tmp_path, name, content, options, expected):
    found = load_vectors(saved(tmp_path / name, content), **options)
    assert as_lists(found) == expected
    assert {vector.dtype for vector in found.values()} == {np.dtype("float32")}


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("v.npy", ROWS[0], {}, "does not say for which layer"),
        ("v.pt", ROWS, {}, r"shape \[3, 4\].*first_layer"),
        ("v.pt", ROWS, {"layer": 1}, "first_layer"),
        ("v.pt", {-1: ROWS[0], -2: ROWS[1]}, {}, "not one for each layer"),
        ("v.pt", {"hidden_states.3": ROWS[0]}, {}, "does not say for which layer"),
        ("v.pt", BY_LABEL, {"first_layer": 0}, "doubt/mean, all/mean.*Give a key"),
        ("v.pt", BY_LABEL, {"key": "dout"}, "has no entry"),
        ("v.pt", {3: ROWS[0]}, {"layer": 4}, "has no layer 4. It has 3"),
        ("v.pt", {3: ROWS[0], 4: ROWS[1, :3]}, {}, r"shape \[3\] and of shape \[4\]"),
        ("v.pt", {3: ROWS[0] / 0}, {}, "layer 3 holds numbers that are not finite"),
        ("v.pt", {"note": "none"}, {}, "holds no vector"),
        ("v.pt", {3: struct.Struct}, {}, "more than tensors"),
        ("v.npy", torch.ones(2, 3, 4), {"first_layer": 0}, r"shape \[2, 3, 4\]"),
        ("v.bin", ROWS, {}, "files that end in"),
    ],
)
def test_what_is_ambiguous_or_wrong_names_the_file_and_the_cause(
    tmp_path, name, content, options, message
):
    with pytest.raises(UserError, match=rf"{name}.*{message}"):
        load_vectors(saved(tmp_path / name, content), **options)


@pytest.mark.parametrize("suffix", [".safetensors", ".gguf"])
def test_what_is_saved_comes_back_and_a_cut_file_is_refused(tmp_path, suffix):
    about = About(model="a/b", residual_norms={2: 10.0}, separation={2: {"auc": 0.9}})
    Vectors(rows_at(2, 11), about).save(path := tmp_path / f"v{suffix}")
    found = load_vectors(path)
    assert (as_lists(found), found.about) == (rows_at(2, 11), about)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match=f"not a {suffix} file"):
        load_vectors(path)


def test_a_control_vector_in_llama_cpp_s_bytes_keeps_its_layer_numbers(tmp_path):
    def text(words):
        return struct.pack("<Q", len(words)) + words.encode()

    head = b"GGUF" + struct.pack("<IQQ", 3, 2, 1)
    head += text("general.architecture") + struct.pack("<I", 8) + text("controlvector")
    for number, layer in enumerate((1, 14)):
        head += text(f"direction.{layer}") + struct.pack("<IQIQ", 1, 4, 0, 32 * number)
    data = b"".join(row.numpy().tobytes().ljust(32, b"\0") for row in ROWS[:2])
    (path := tmp_path / "v.gguf").write_bytes(head + bytes(-len(head) % 32) + data)
    assert as_lists(load_vectors(path)) == rows_at(1, 14)


@pytest.mark.parametrize("suffix", [".gguf", ".pt", ".npy", ".safetensors"])
def test_a_git_lfs_pointer_is_called_so(tmp_path, suffix):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    (path := tmp_path / f"v{suffix}").write_text(pointer)
    with pytest.raises(UserError, match=r"Git LFS pointer.*git lfs pull"):
        load_vectors(path)


def test_layer_0_is_kept_in_a_gguf_but_not_as_a_tensor(tmp_path):
    Vectors(rows_at(0, 1, 2)).save(path := tmp_path / "v.gguf")
    assert [each.name for each in gguf.GGUFReader(path).tensors] == ["direction.1", "direction.2"]
    assert as_lists(load_vectors(path)) == rows_at(0, 1, 2)
    with pytest.raises(UserError, match="starts at layer 1"):
        Vectors(rows_at(0)).save(tmp_path / "first.gguf")


def with_glp_keys(path, **keys):
    writer = gguf.GGUFWriter(path, "controlvector")
    for name, value in keys.items():
        writer.add_string(f"glp.{name}", value)
    writer.add_tensor("direction.2", ROWS[0].numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_a_direction_that_is_meant_to_be_removed_is_ablated_unless_a_mode_is_named(tmp_path):
    path = with_glp_keys(tmp_path / "v.gguf", mode="project")
    for name in ("again.gguf", "again.safetensors"):
        load_vectors(path).save(tmp_path / name)
    for file in (path, tmp_path / "again.gguf", tmp_path / "again.safetensors"):
        assert load_vectors(file).steering(2, 1).mode == "ablate"
        assert load_vectors(file).steering(2, 1, mode="add").mode == "add"
        assert SteeringConfig(vector=file, dose=1).resolve()[0].mode == "ablate"
        assert SteeringConfig(vector=file, dose=1, mode="add").resolve()[0].mode == "add"
    assert load_vectors(path, first_layer=-1).steering(1, 1).mode == "ablate"


@pytest.mark.parametrize("keys", [{"mode": "multiply"}, {"hook_point": "ffn_out_pre_residual"}])
def test_a_direction_for_another_operation_or_place_is_refused(tmp_path, keys):
    with pytest.raises(UserError, match=r"glp\..*cannot apply"):
        load_vectors(with_glp_keys(tmp_path / "v.gguf", **keys))


def test_a_dose_is_stated_against_the_residual_norm_only_where_that_is_known():
    vectors = Vectors({1: [3, 4], 2: [3, 4]}, About(residual_norms={1: 20}), "v.gguf")
    assert vectors.steering(1, 0.5, "residual").amounts == (10, 0)
    assert vectors.steering(1, 0.5, "residual", "cap").scale == 10
    assert vectors.steering(2, 2, "norm").amounts == (2, 0)
    with pytest.raises(UserError, match=r"v\.gguf does not hold the residual norm.*--calibrate"):
        vectors.steering(2, 0.5, "residual")
    with pytest.raises(UserError, match=r"layer 2 in v\.gguf has 2 numbers.* has 128"):
        vectors.steering(2, 1).check_fits(4, 128)
