"""Input past a limit is refused before it is unfolded. Without that, most of these would hang."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.server import chat_answer

from sotlab import CallFailed, Model, ModelConfig, Reply, Speaker, UserError
from sotlab.engines.calls import user_turn
from sotlab.engines.structured import checked_json
from sotlab.engines.tokenizer import custom_template
from sotlab.judging.codebook import load_codebook
from sotlab.runs.config import apply_overrides, read_config
from sotlab.text import limits, rows
from sotlab.text.limits import DEPTH
from sotlab.vectors.files import load_vectors


def nested(levels):
    return "[" * levels + "]" * levels


def bomb(level):
    return "a0: &a0 {x: 1}\n" + "".join(
        f"a{n}: &a{n} {level.replace('@', f'*a{n - 1}')}\n" for n in range(1, 40)
    )


YAML = {
    "aliases in lists": (bomb("[@, @, @]"), "line 10: more than 50,000 values"),
    "aliases in sections": (bomb("{x: @, y: @}"), "more than 50,000 values"),
    "merge keys": (bomb("{<<: [@, @]}"), "more than 50,000 values"),
    "deep through aliases": (bomb("[[@]]"), "nested more than 64 deep"),
    "an alias in itself": ("a: &a {b: *a}", "line 1: an alias is inside itself"),
    "deep lists": (f"a: {nested(50_000)}", "line 1: nested more than 64 deep"),
    "deep sections": ("".join(f"{' ' * n}a:\n" for n in range(900)), "line 65: nested more"),
    "large": ("#" * 2**20 + "\na: 1", "larger than 1,048,576 bytes"),
    "a long number": (f"a: {'9' * 5000}", "line 1: .* is no int. Put it in quotes"),
    "no date": ("a: 2024-13-01", "line 1: .* is no timestamp"),
    "an object": ("a: !!python/object/apply:os.getcwd []", "line 1: not valid YAML"),
    "an endless file": ("a: {from: /dev/zero}", "larger than"),
}


@pytest.mark.parametrize("case", YAML)
def test_a_config(cli, tmp_path, case):
    (tmp_path / "e.yaml").write_text(YAML[case][0])
    code, out, err = cli("run", "e.yaml")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert re.search(YAML[case][1], err)


def test_a_config_at_the_limits_is_read_with_its_aliases(tmp_path):
    (tmp_path / "e.yaml").write_text(f"a: &a {nested(DEPTH - 1)}\nb: *a\nc: {{<<: {{x: 1}}}}")
    deep = json.loads(nested(DEPTH - 1))
    assert read_config(tmp_path / "e.yaml") == {"a": deep, "b": deep, "c": {"x": 1}}


@pytest.mark.parametrize(
    ("files", "text", "message"),
    [
        (100, "from: NEXT", "more than 64 files in a row"),
        (30, "a: {from: NEXT}\nb: {from: NEXT}", "more than 1,000 times"),
        (30, "a: {b: {c: {from: NEXT}}}", "nested more than 64 deep"),
    ],
)
def test_a_chain_of_from(tmp_path, files, text, message):
    for number in range(files):
        (tmp_path / f"{number}.yaml").write_text(text.replace("NEXT", f"{number + 1}.yaml"))
    (tmp_path / f"{files}.yaml").write_text("a: 1")
    with pytest.raises(UserError, match=message):
        read_config(tmp_path / "0.yaml")


@pytest.mark.parametrize(
    "override",
    [f"a={nested(5000)}", f"{'a.' * 5000}a=1", f"a={bomb('[@, @, @]')}", f"a={'b' * 2**20}"],
    ids=["deep value", "deep key", "aliases", "long"],
)
def test_an_override(override):
    with pytest.raises(UserError, match=r"^.{0,80}(nested more|more than 50,000|longer than)"):
        apply_overrides({}, [override])


def test_a_codebook(tmp_path):
    def load(tree):
        (tmp_path / "c.yaml").write_text(json.dumps(tree))
        return load_codebook(str(tmp_path / "c.yaml"))

    doubling = {"z": "a"} | {"z" * (n + 1): f"{{{'z' * n}}}" * 2 for n in range(1, 50)}
    with pytest.raises(UserError, match="expands to more than 100,000 characters"):
        load({"extends": "roles", "terms": doubling})
    with pytest.raises(UserError, match="not a regular expression"):
        load({"extends": "roles", "names": "(" * 5000 + ")" * 5000})
    for number in range(100):
        (tmp_path / f"{number}.yaml").write_text(f"extends: {number + 1}.yaml")
    with pytest.raises(UserError, match="more than 64 files"):
        load({"extends": "0.yaml"})


LONG = "x" * 201
ROWS = {
    "long.jsonl": (f'{{"text": "a"}}\n{{"text": "{LONG}"}}', "line 2: longer than 200"),
    "long.json": (json.dumps([{"text": "a"}] * 200, indent=1), "longer than 1,000.*on each line"),
    "wide.json": (json.dumps([{"text": "a"}] * 200), "longer than 1,000"),
    "long.csv": (f"text\n{LONG}", "line 2: longer than 200"),
    "tall.csv": ('text\n"' + "x\n" * 200 + '"', "line 2: longer than 200"),
    "long.txt": (LONG, "longer than 200"),
    "long.parquet": (None, "row 1: longer than 200"),
    "deep.jsonl": (f'{{"text": "a", "b": {nested(DEPTH)}}}', "line 1: too deep.*64"),
}


@pytest.mark.parametrize("name", ROWS)
def test_rows(cli, tmp_path, monkeypatch, name):
    monkeypatch.setattr(rows, "ROW_CHARS", 200)
    monkeypatch.setattr(rows, "DOCUMENT_CHARS", 1000)
    text, message = ROWS[name]
    path = tmp_path / name
    path.write_text(text) if text else pd.DataFrame({"text": [LONG]}).to_parquet(path)
    code, _, err = cli("classify", name)
    assert (code, bool(re.search(f"{name}.*{message}", err))) == (2, True), err


def test_an_array_on_one_line_may_be_longer_than_a_row(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "ROW_CHARS", 200)
    (tmp_path / "a.json").write_text(json.dumps([{"text": "a"}] * 50))
    assert len(list(rows.read_rows(tmp_path / "a.json", ["text"]))) == 50


def test_a_line_that_never_ends(cli):
    code, _, err = cli("grade", "countdown", "/dev/zero")
    assert (code, "line 1: longer than 67,108,864 characters" in err) == (2, True)


def test_a_cell_that_is_too_deep_stays_text_and_half_a_character_is_replaced(tmp_path):
    assert rows.decode_cell(nested(DEPTH + 1)) == nested(DEPTH + 1)
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": "a\ud83d 😀"}))
    assert next(rows.read_rows(tmp_path / "a.jsonl", [])).fields == {"text": "a\ufffd 😀"}


def test_a_vector(tmp_path):
    def read_vector(path):
        return load_vectors(path, layer=0)[0]

    np.save(path := tmp_path / "v.npy", np.arange(3.0))
    assert read_vector(path).tolist() == [0, 1, 2]
    path.write_bytes(path.read_bytes().replace(b"(3,), }" + b" " * 12, b"(3000000000000,), }"))
    with pytest.raises(UserError, match=r"not a \.npy file"):
        read_vector(path)
    np.save(path, np.zeros(limits.VECTOR_NUMBERS + 1, np.int8))
    with pytest.raises(UserError, match="more than 16,777,216 numbers"):
        read_vector(path)
    np.save(path, np.array([{}]), allow_pickle=True)
    with pytest.raises(UserError, match=r"not a \.npy file"):
        read_vector(path)


def test_a_chat_template():
    with pytest.raises(UserError, match="longer than 1,048,576"):
        custom_template("/dev/zero")


@pytest.mark.parametrize("levels", [DEPTH + 1, 100_000])
def test_a_verdict(levels):
    reply = Reply(f'{{"a": {nested(levels)}}}', "stop", 1, 1, None, None, False, "scripted")
    with pytest.raises(CallFailed, match=r"nested more than 64|not JSON"):
        checked_json(reply, {})


async def test_a_server_s_reply(server, journal):
    server.answer = lambda _: chat_answer("x" * (limits.REPLY_CHARS + 1))
    async with Model(ModelConfig(name="served", engine={"url": server.url})) as model:
        with pytest.raises(CallFailed, match="longer than 4,194,304"):
            await Speaker(model, journal).reply(user_turn("Why?"), draw=0)


def test_the_manual_states_each_limit():
    manual = (Path(__file__).parents[2] / "docs/runs.md").read_text()
    stated = {
        name: f"{value:,}" in manual for name, value in vars(limits).items() if name.isupper()
    }
    assert all(stated.values()), stated
