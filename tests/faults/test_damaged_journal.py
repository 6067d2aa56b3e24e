import asyncio
import json
import pickle
import tempfile
from dataclasses import asdict
from pathlib import Path

import pytest
from faults.processes import journalled
from hypothesis import given, settings
from hypothesis import strategies as st

from sotlab import Journal, Reply
from sotlab.runs.folder import Run


async def resumed(folder, count=6):
    """Each call's result, and the journal's counts."""

    async def once(n):
        return await journal.once({"n": n}, lambda: asyncio.sleep(0, {"n": n}))

    with Journal(folder) as journal:
        return [(await once(n))["n"] for n in range(count)], journal.counts


@settings(max_examples=60)
@given(st.integers(0, 600), st.integers(0, 40), st.binary(max_size=40))
def test_no_damage_changes_a_result_or_costs_more_than_the_lines_it_touches(start, size, junk):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(resumed(folder))
        whole = (path := next(Path(folder).iterdir())).read_bytes()
        path.write_bytes(whole[:start] + junk + whole[start + size :])
        results, counts = asyncio.run(resumed(folder))
    assert results == list(range(6))
    assert counts["made"] <= 2


async def test_a_line_after_the_zeros_of_a_crashed_node_is_kept(tmp_path):
    await resumed(tmp_path)
    first, rest = (path := next(tmp_path.iterdir())).read_bytes().split(b"\n", 1)
    path.write_bytes(first[:30] + bytes(4096) + rest)
    assert (await resumed(tmp_path))[1] == {"damaged": 1, "made": 1, "replayed": 5}


async def test_damage_after_the_index_was_built_is_not_replayed(tmp_path):
    await resumed(tmp_path)
    with Journal(tmp_path) as journal:
        assert len(journal) == 6
        path = next(tmp_path.iterdir())
        path.write_bytes(path.read_bytes().replace(b'"result":{"n":1}', b'"result":{"n":7}'))
        assert await journal.once({"n": 1}, lambda: asyncio.sleep(0, {"n": 1})) == {"n": 1}


@pytest.mark.parametrize(
    "result",
    [
        {"a": 1, "call": {"b": 2}},
        {"text": 'half \ud83d, and ,"call":{'},
        {"logprobs": [-0.1 - 0.2, -1e-320, float("-inf")], "seed": 2**70},
        {},
    ],
)
async def test_a_replay_is_exactly_what_was_written(tmp_path, result):
    for _ in range(2):
        with Journal(tmp_path) as journal:
            assert await journal.once({}, lambda: asyncio.sleep(0, result)) == result
    assert journal.counts == {"replayed": 1}


@pytest.mark.parametrize("ids", [[5, 128_000], [], None])
@pytest.mark.parametrize("text", ['"token_ids":[1],"call":{', "half \ud83d"])
async def test_token_ids_that_are_left_unparsed_read_as_they_were_written(tmp_path, ids, text):
    made = Reply(text, "stop", 1, 2, ids, [-1.0], False, "scripted")
    for _ in range(2):
        with Journal(tmp_path) as journal:
            call = {"token_ids": [9]}
            record = await journal.once(call, lambda: asyncio.sleep(0, asdict(made)), "token_ids")
    assert pickle.loads(pickle.dumps(Reply(**record))) == Reply(**record) == made
    assert asdict(Reply(**record)) == asdict(made)


async def test_a_file_of_junk_is_a_few_warnings(tmp_path, caplog):
    (tmp_path / "junk.jsonl").write_text("junk\n" * 1000)
    assert (await resumed(tmp_path))[1] == {"damaged": 1000, "made": 6}
    assert (len(caplog.records), "997 more" in caplog.text) == (4, True)


def test_a_run_names_the_line_and_makes_that_call_alone_again(
    cli, experiment, generate, server, tmp_path
):
    assert cli(*experiment, *generate)[0] == 0
    run, table = tmp_path / "run", next((tmp_path / "run").glob("tables/*-a.parquet")).stem
    before, seed = Run(run).table(table), journalled(run)[2]
    lines = (path := next(run.glob("journal/*"))).read_text().splitlines()
    changed = lines[2].replace("1 + 2", "1 + 3")
    assert "1 + 3" in json.loads(changed)["result"]["text"]
    path.write_text("\n".join([*lines[:2], changed, *lines[3:], ""]))
    code, _, err = cli(*experiment, *generate)
    assert (code, f"{path.name}, line 3 is damaged" in err) == (0, True)
    assert [body["seed"] for body in server.requests[40:]] == [seed]
    assert Run(run).table(table).equals(before)
