import asyncio
import json

import pytest

from sotlab import CallFailed, Journal


def giving(value):
    async def make():
        await asyncio.sleep(0.01)
        return {"value": value}

    return make


async def failing():
    raise CallFailed("no reply")


async def filled(journal, count):
    for n in range(count):
        await journal.once({"n": n}, giving(n))
    return next(journal.folder.iterdir())


async def test_a_finished_call_replays_in_another_process(journal):
    path = await filled(journal, 2)
    assert await Journal(journal.folder).once({"n": 1}, failing) == {"value": 1}
    assert json.loads(path.read_text().splitlines()[0])["call"] == {"n": 0}


async def test_identical_calls_in_flight_are_merged(journal):
    results = await asyncio.gather(*(journal.once({"n": 0}, giving(i)) for i in range(5)))
    assert (results, journal.counts) == ([{"value": 0}] * 5, {"made": 1})


async def test_a_cancelled_caller_takes_nothing_from_its_twin(journal):
    first, second = (asyncio.create_task(journal.once({}, giving(1))) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    assert await second == {"value": 1}


async def test_a_call_that_nobody_waits_for_is_stopped(journal):
    only = asyncio.create_task(journal.once({}, giving(1)))
    await asyncio.sleep(0)
    only.cancel()
    await asyncio.sleep(0.05)
    assert len(journal) == 0


async def test_a_failure_is_logged_and_never_replayed(journal):
    with pytest.raises(CallFailed):
        await journal.once({}, failing)
    assert json.loads(next(journal.folder.iterdir()).read_text())["error"] == "no reply"
    with Journal(journal.folder) as resumed:
        assert await resumed.once({}, giving(1)) == {"value": 1}


async def test_a_last_line_cut_anywhere_costs_only_itself(journal):
    path = await filled(journal, 2)
    whole = path.read_bytes()
    for cut in range(whole.index(b"\n") + 1, len(whole) - 1):
        path.write_bytes(whole[:cut])
        assert len(Journal(journal.folder)) == 1
    with Journal(journal.folder) as resumed:
        await filled(resumed, 3)
    assert len(Journal(journal.folder)) == 3


async def test_damage_that_is_still_json_is_not_replayed(journal):
    path = await filled(journal, 3)
    path.write_text(path.read_text().replace('"value":1', '"value":7'))
    with Journal(journal.folder) as resumed:
        assert await resumed.once({"n": 1}, giving(1)) == {"value": 1}
        assert resumed.counts == {"damaged": 1, "made": 1}


async def test_each_writer_has_its_own_file(journal):
    with Journal(journal.folder) as other:
        await asyncio.gather(journal.once({"n": 0}, giving(0)), other.once({"n": 1}, giving(1)))
    assert (len(list(journal.folder.iterdir())), len(Journal(journal.folder))) == (2, 2)
