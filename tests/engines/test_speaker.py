import inspect
import json
from dataclasses import replace

import numpy as np
import pytest

import sotlab
from sotlab import EngineError, Reply, Sampling, Speaker, Steering, UserError
from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.interventions.wire import Carried
from sotlab.engines.startup_check import check_steering

STEERING = Steering(3, [1.0, 2.0], 0.5)


def reply_of(ids, logprob=-1.0):
    return Reply("text", "length", 1, len(ids), ids, [logprob] * len(ids), False, "scripted")


class ScriptedModel:
    def __init__(self, weights="abc"):
        self.weights, self.requests = weights, []

    def expect_steering(self, layer):
        pass

    def edition(self, journal):
        return 0

    async def identity(self):
        return {"weights": self.weights}

    async def generate(self, request):
        self.requests.append(request)
        return reply_of([1])


async def test_the_key_and_the_seed_of_a_released_call_never_change(journal):
    model = ScriptedModel()
    speaker = Speaker(model, journal, Sampling(top_p=0.9), STEERING, seed=7)
    await speaker.reply([{"role": "user", "content": "Why?"}], draw=("p", 1), stop=["."])
    line = json.loads(next(journal.folder.iterdir()).read_text())
    assert (line["key"], model.requests[0].seed) == (
        "ed3d0a8c5e8f31d73a1495a587ac3e58",
        6056452682096971551,
    )


async def test_all_that_decides_a_call_is_in_its_key(journal):
    base = Speaker(ScriptedModel(), journal, steering=STEERING)
    changes = [
        {"vector": [1.0, 2.5]},
        {"scale": 1},
        {"layer": 2},
        {"mode": "ablate"},
        {"tokens": "all"},
    ]
    speakers = [
        base,
        replace(base, model=ScriptedModel("xyz")),
        replace(base, seed=1),
        replace(base, sampling=Sampling(top_k=5)),
        replace(base, steering=None),
        *(replace(base, steering=replace(STEERING, **change)) for change in changes),
    ]
    for speaker in speakers:
        await speaker.reply("a", draw=0)
    pair = {"a": {"type": "boolean"}, "b": {"type": "boolean"}}
    options = [{"prefill": "x"}, {"stop": ["x"]}, {"logprobs": True}, {"draw": 1}, {"prompt": "b"}]
    options += [{"schema": {"properties": dict(p)}} for p in (pair.items(), reversed(pair.items()))]
    for option in options:
        await base.reply(**{"prompt": "a", "draw": 0} | option)
    assert journal.counts == {"made": len(speakers) + len(options)}


async def test_arms_of_a_draw_share_a_seed_and_other_prompts_do_not(journal):
    model = ScriptedModel()
    await Speaker(model, journal).reply("a", draw=0)
    await Speaker(model, journal, steering=STEERING).reply("a", draw=0)
    await Speaker(model, journal).reply("b", draw=0)
    plain, steered, other = (request.seed for request in model.requests)
    assert plain == steered != other


async def test_a_replayed_reply_is_streamed_too(journal):
    speaker, pieces = Speaker(ScriptedModel(), journal), []
    await speaker.reply("a", draw=0)
    await speaker.reply("a", draw=0, on_text=pieces.append)
    assert (pieces, journal.counts["replayed"]) == (["text"], 1)


@pytest.mark.parametrize(
    "arguments",
    [
        {"prompt": []},
        {"prompt": [{"role": "user"}]},
        {"prompt": [{"role": "assistant", "content": "So"}]},
        {"draw": 0.5},
        {"stop": [""]},
        {"schema": {"type": "nonsense"}},
        {"schema": {"type": "boolean"}, "prefill": "t"},
    ],
)
async def test_a_malformed_call_is_refused(journal, arguments):
    with pytest.raises(UserError):
        await Speaker(ScriptedModel(), journal).reply(**{"prompt": "a", "draw": 0} | arguments)


@pytest.mark.parametrize(
    "change",
    [
        {"vector": [0.0, 0.0]},
        {"vector": [1.0, np.nan]},
        {"vector": [[1.0]]},
        {"scale": np.inf},
        {"scale": np.nan},
        {"layer": -1},
        {"mode": "subtract"},
    ],
)
def test_unusable_steering_is_refused(change):
    with pytest.raises(UserError):
        replace(STEERING, **change)


def test_steering_survives_the_wire():
    sent = json.loads(json.dumps(Carried(Intervention([STEERING])).to_wire()))
    assert Carried.from_wire(sent).intervention.identity == STEERING.identity
    assert Carried.from_wire({"other": 1}) is None


def test_the_cache_salt_separates_a_reply_from_the_turn_that_quotes_it():
    assert STEERING.cache_salt([1, 2]) != STEERING.cache_salt([1, 2, 3])
    everywhere = replace(STEERING, tokens="all")
    assert everywhere.cache_salt([1, 2]) == everywhere.cache_salt([1, 2, 3])
    assert everywhere.cache_salt([1]) != replace(everywhere, scale=2).cache_salt([1])


@pytest.mark.parametrize(
    ("fault", "message"),
    [("ignored", "does not reach"), ("first step only", "does not reach"), ("leaks", "same batch")],
)
async def test_the_start_up_check_catches_a_faulty_engine(fault, message):
    calls = []

    async def generate(request):
        calls.append(request)
        scale = request.steering.scale if request.steering else 0
        if fault == "leaks" and len(calls) > 1:
            scale = scale or 1
        if not scale or fault == "ignored":
            return reply_of([1, 2, 3, 4, 5])
        token = 8 if scale > 0 else 9
        return reply_of(
            [1, token, 3, 4, 5] if fault == "first step only" else [1] + [token] * 4, -0.9
        )

    with pytest.raises(EngineError, match=message):
        await check_steering(generate, 0, 4)


def test_the_public_api_resolves():
    for name in sotlab.__all__:
        published = getattr(sotlab, name)
        if inspect.isclass(published) or inspect.isfunction(published):  # The rest are aliases.
            assert published.__name__ == name
