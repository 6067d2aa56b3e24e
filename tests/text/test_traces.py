import json

import pandas as pd
import pytest

from sotlab import UserError
from sotlab.text.traces import Columns, Trace, read_traces

TEXT = 'Wait, "é"; no.\nYes.'
QUOTED = '"' + TEXT.replace('"', '""') + '"'
ROW = json.dumps({"id": "a", "response": TEXT})


def read(tmp_path, name, content, **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_traces(tmp_path / name, **options))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.jsonl", f"\ufeff\r\n{ROW}\r\n\r\n"),
        ("m.jsonl", ROW.encode("utf-16")),
        ("m.json", f"[\n{ROW}\n]"),
        ("m.json", json.dumps(json.loads(ROW), indent=2)),
        ("m.csv", f"id,response\na,{QUOTED}\n"),
        ("m.csv", f"\ufeffMy traces\r\n\r\n ID ;Response\r\n;\r\na;{QUOTED}\r\n"),
        ("m.csv", f"My runs, text\nOutput\nid,response\n a,{QUOTED}\n"),
        ("m.tsv", f"id\tresponse\na\t{QUOTED}"),
    ],
)
def test_every_form_of_a_file_reads_alike(tmp_path, name, content):
    assert read(tmp_path, name, content) == [Trace("a", "m", TEXT)]


def test_parquet_plain_text_and_long_cells(tmp_path):
    pd.DataFrame([{"text": TEXT, "model": "big"}]).to_parquet(tmp_path / "m.parquet")
    assert list(read_traces(tmp_path / "m.parquet")) == [Trace(0, "big", TEXT)]
    assert read(tmp_path, "m.txt", "a\r\nb") == [Trace(0, "m", "a\r\nb")]
    assert len(read(tmp_path, "m.csv", "text\n" + "x" * 200_000)[0].text) == 200_000


TAGGED = "<think>why</think>what"
TURN = {"role": "assistant", "content": "what", "reasoning_content": "why"}


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [{"role": "user", "content": "?"}, TURN]},
        {"choices": [{"message": TURN}]},
        {"response": {"choices": [{"text": TAGGED}]}},
        {
            "custom_id": "a",
            "response": {"status_code": 200, "body": {"choices": [{"message": TURN}]}},
        },
        {"prompt": "?", "outputs": [{"index": 0, "text": TAGGED, "token_ids": [1, 2]}]},
        {"doc_id": 0, "doc": {}, "resps": [[TAGGED]], "filtered_resps": ["what"]},
        {"step": 3, "prompt": "?", "completion": TAGGED, "reward": 1.0},
        {"step": 3, "completion": [TURN]},
        {
            "messages": [{"role": "assistant", "content": "An example."}],
            "choices": [{"message": TURN}],
        },
        {
            "messages": [
                {"type": "message", "role": "user", "content": "?"},
                TURN | {"type": "message"},
            ]
        },
        {"messages": [{"type": "human", "content": "?"}, {"type": "ai", "content": TAGGED}]},
        {"conversations": [{"from": "human", "value": "?"}, {"from": "gpt", "value": TAGGED}]},
        {"messages": [{"role": "assistant", "content": [{"type": "text", "text": TAGGED}]}]},
        {
            "text": {"format": {"type": "text"}},
            "output": [
                {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "why"}]},
                {"type": "message", "content": [{"type": "output_text", "text": "what"}]},
            ],
        },
    ],
)
def test_usual_shapes(tmp_path, row):
    assert read(tmp_path, "m.jsonl", json.dumps(row))[0].text == TAGGED
    pd.DataFrame([{key: value or None for key, value in row.items()}]).to_parquet(
        tmp_path / "m.parquet"
    )
    assert next(read_traces(tmp_path / "m.parquet")).text == TAGGED


def test_a_chat_in_a_csv_cell_is_read_as_a_chat(tmp_path):
    for cell in (json.dumps([TURN]), [TURN]):
        for column in ("Messages", "completion"):
            content = pd.DataFrame([{column: cell}]).to_csv(index=False)
            assert read(tmp_path, "m.csv", content)[0].text == TAGGED
    assert read(tmp_path, "m.csv", 'text\n"{""text"": 1}"')[0].text == '{"text": 1}'


def test_an_empty_reply_is_text_and_a_failed_request_is_marked(tmp_path):
    rows = [{"outputs": [{"text": ""}]}, {"response": None, "error": {"code": 429}}]
    empty, failed = read(tmp_path, "m.json", json.dumps(rows))
    assert (empty.text, empty.failure, failed.text, failed.failure) == (
        "",
        None,
        "",
        "{'code': 429}",
    )


def test_a_dotted_column_picks_one_of_several_replies(tmp_path):
    choices = [{"text": "a"}, {"text": "b"}]
    content = json.dumps({"choices": choices, "meta": {"Run": "x", "n": 7}})
    columns = Columns("choices.1", "meta.n", "meta.run")
    assert read(tmp_path, "m.jsonl", content, columns=columns) == [Trace(7, "x", "b")]
    with pytest.raises(UserError, match="line 1: no 'nmae' field"):
        read(tmp_path, "m.jsonl", ROW, columns=Columns(model="nmae"))


def test_the_question_and_a_cut_off_are_read_too(tmp_path):
    row = {"messages": [{"role": "user", "content": "Why?"}]}
    row["response"] = {"choices": [{"text": "a", "finish_reason": "length"}]}
    (trace,) = read(tmp_path, "m.jsonl", json.dumps(row))
    assert (trace.question, trace.cut_off) == ("Why?", True)


def test_another_column_can_be_named(tmp_path):
    assert (
        read(tmp_path, "m.csv", "My Trace,text\nthis,that", columns=Columns("my trace"))[0].text
        == "this"
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.jsonl", f"{ROW}\n{{broken", "m.jsonl, line 2: not valid JSON"),
        ("m.jsonl", f'{ROW}\n\n{{"body": "x"}}', "line 3: no text.*--column"),
        ("m.jsonl", '{"response": null}', "line 1: 'response' is None"),
        ("m.jsonl", '{"choices": [{"text": "a"}, {"text": "b"}]}', "2 replies.*choices.0"),
        ("m.jsonl", '"text"', "line 1: expected an object"),
        ("m.jsonl", "", "holds no rows"),
        ("m.jsonl", '{"text": "é"}'.encode("latin-1"), "not UTF-8"),
        ("m.json", "[" * 100_000, "too deep"),
        ("m.csv", "id,text\n1,a\n2,b, c\n", "line 3: 3 cells under 2 columns"),
        ("m.csv", 'id,text\n1,"never closed\n2,b', "line 2: not valid CSV"),
        ("m.csv", "text,Text\na,b", "two columns"),
        ("m.csv", "Output\ntext\na", "line 1 or line 2 is the header"),
        ("m.csv", "a,b\n1,2", "no header"),
        ("m.parquet", "text", "not a Parquet file"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, content)


def test_a_run_s_rows_are_named_by_their_arm_and_no_other_file_s_are(tmp_path):
    (path := tmp_path / "mine.jsonl").write_text(
        '{"problem": "p", "arm": "steered", "sample": 0, "text": "a"}\n{"arm": "left", "text": "b"}'
    )
    assert [trace.model for trace in read_traces(path)] == ["steered", "mine"]
