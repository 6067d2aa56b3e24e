import functools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.stand_ins import PIECES, Layer, marks
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from sotlab import Probe, Steering
from sotlab.engines.interventions.intervention import Intervention
from sotlab.engines.interventions.wire import Carried
from sotlab.engines.reference import _selects, _steered
from sotlab.engines.steering import Chance
from sotlab.engines.vllm_engine.readings import STEERED, UNSEEN, as_record
from sotlab.engines.vllm_engine.runners import follow_v2
from sotlab.engines.vllm_engine.table import SteeringTable

SLOTS, PROMPT, LAYERS = 3, 4, (1, 5)
CAPTURE_SIZES = (1, 4, 16)
TOKENS = np.random.default_rng(0).integers(len(PIECES), size=(10, 80)).tolist()
GATES = [
    {},
    {"tokens": "all"},
    {"only_at": range(0, 20, 2)},
    {"tokens": "all", "only_at": "sentence_ends"},
    {"tokens": "reasoning"},
    {"window": (1, 3)},
    {"tokens": "answer", "only_at": "paragraph_ends"},
]
SIGNALS = np.random.default_rng(1).normal(size=(10, len(LAYERS), 80))
# An odd request steers the later layer, so the probes of 1 and 7 must pass their verdict on.
WHEN = {1: Probe(1, [0, 1]), 4: Probe(1, [0, 1]), 7: Probe(1, [0, 1]), 9: Probe(5, [0, 1])}
WHEN |= {2: Chance(0.5), 5: Chance(0.5)}


def hooked(is_eager=False):
    layers = {index: Layer() for index in LAYERS}
    return layers, SteeringTable(layers, 2, SLOTS, 64, torch.device("cpu"), marks(), is_eager)


def added(layer, tokens, signals=()):
    """What a layer adds to the stream's first element. The second is what gates' probes read."""
    hidden = torch.zeros(tokens, 2)
    hidden[: len(signals), 1] = torch.tensor(signals)
    return layer(hidden, torch.zeros(tokens, 2))[0][:, 0].tolist()


def signal(request, layer, at):
    return float(SIGNALS[request, LAYERS.index(layer), at])


@functools.cache
def steerings_of(request):
    """Request n adds n, so the output shows whose vector a token got. Request 0 is plain."""
    layer, other = LAYERS[request % 2], LAYERS[1 - request % 2]
    encoder = Probe(other, [1, 0], 1, 0.5)
    steerings = [
        Steering(layer, [1, 0], request, **GATES[request % 7], when=WHEN.get(request)),
        Steering(layer, [1, 0], request / 2, "cap", **GATES[(request + 1) % 7]),
        Steering(layer, [1, 0], 0.25, "ablate", **GATES[(request + 2) % 7]),
        Steering(other, [1, 0], -request, "clamp", encoder=encoder, **GATES[(request + 3) % 7]),
    ]
    return steerings[: 1 + request % 4] if request else []


def carried(request):
    probes = [Probe(layer, [2, 0]) for layer in LAYERS[: request % 3]]
    intervention = Intervention.of(steerings_of(request), probes)
    return intervention and Carried(intervention, None, request < 5, str(request))


def acting(request, at):
    ids = TOKENS[request]
    context = ids, PROMPT, [PIECES[token] for token in ids], request < 5
    return [
        push
        for push in steerings_of(request)
        if _selects(push, at, *context)
        and (not isinstance(push.when, Probe) or signal(request, push.when.layer, at) > 0)
    ]


def wanted(request, layer, at):
    here = [push for push in steerings_of(request) if push.layer == layer]
    return _steered(
        torch.zeros(2).double(), here, [push for push in acting(request, at) if push.layer == layer]
    )[0].item()


fates = st.sampled_from(["runs"] * 5 + ["waits", "is preempted", "ends"])
turns = st.tuples(st.integers(0, 9), fates, st.integers(1, 5), st.integers(0, 9))
schedules = st.lists(st.lists(turns, min_size=SLOTS, max_size=SLOTS), max_size=14)


def follow(schedule, table, run):
    """Each slot's request takes a turn in each step. `run` gives what a layer adds to tokens."""
    seated, computed, known, read = {}, {}, {}, {}
    for step, own_turns in enumerate(schedule):
        batch = {}
        for seat, (newcomer, fate, chunk, cached) in enumerate(own_turns):
            if seat not in seated and newcomer not in seated.values():
                seated[seat] = request = newcomer
                if request not in known:
                    known[request], read[request] = PROMPT, set()
                    table.admit(str(request), carried(request), TOKENS[request][:PROMPT])
                table.resume(str(request), TOKENS[request][: known[request]])
                computed[request] = min(cached, known[request] - 1)
            elif seat not in seated or fate == "waits":
                continue
            elif fate != "runs":
                table.pause([str(request := seated.pop(seat))])
                if fate == "ends":
                    finish(table, request, read.pop(request))
                    del known[request]
                continue
            request = seated[seat]
            count = min(chunk, known[request] - computed[request])
            batch[request] = range(computed[request], computed[request] + count)
            computed[request] += count
            known[request] = max(known[request], computed[request] + 1)
            read[request] |= set(batch[request])
        if order := sorted(batch, reverse=step % 2):
            places = [(request, at) for request in order for at in batch[request]]
            ids = torch.tensor([TOKENS[request][at] for request, at in places], dtype=torch.int32)
            shape = np.array([(batch[own].start, len(batch[own])) for own in order]).T
            table.fill([str(own) for own in order], *shape, ids)
            for layer in LAYERS:
                found = run(layer, [signal(request, layer, at) for request, at in places])
                expected = [wanted(request, layer, at) for request, at in places]
                assert found == pytest.approx(expected + [0] * (len(found) - len(places)), abs=1e-5)
            table.readings.collect()
    for request in known:
        finish(table, request, read[request])


def finish(table, request, positions):
    """The request's record must hold just what it computed, at `positions`."""
    table.forget([str(request)])
    layers = LAYERS[: request % 3]
    record = as_record(*table.readings.take([str(request)]), len(layers))
    places = {at - PROMPT for at in positions if at >= PROMPT}
    assert record.readings.keys() == (places if layers else set())
    for place, readings in record.readings.items():
        expected = [2 * wanted(request, layer, PROMPT + place) for layer in layers]
        assert readings == pytest.approx(expected, abs=1e-5)
    outcomes, gated = record.outcomes_before(80), set()
    if isinstance(WHEN.get(request), Probe):
        first, _ = steerings_of(request)[0].gate.positions(PROMPT)
        gated = {at for at in positions if at >= first}
    assert set(np.flatnonzero(outcomes != UNSEEN)) == gated
    assert set(np.flatnonzero(outcomes == STEERED)) == {at for at in gated if acting(request, at)}


@given(schedules, st.booleans())
def test_any_schedule_steers_and_reads_exactly_the_right_tokens(schedule, is_eager):
    """Ten requests share three slots, and come, go, reorder and start again at will."""
    layers, table = hooked(is_eager)
    follow(schedule, table, lambda layer, signals: added(layers[layer], len(signals) + 20, signals))


def captured(layers):
    """As a CUDA graph is: one for each padded size, tied to the tensors that it saw, unguarded."""
    graphs = {
        (index, size): make_fx(layer)(torch.zeros(size, 2), torch.zeros(size, 2))
        for index, layer in layers.items()
        for size in CAPTURE_SIZES
    }

    def replay(layer, signals):
        size = min(size for size in CAPTURE_SIZES if size >= len(signals))
        return added(graphs[layer, size], size, signals)

    return replay


def test_graphs_captured_before_any_request_replay_every_schedule():
    layers, table = hooked()
    replay = captured(layers)

    @given(schedules)
    def replays(schedule):
        follow(schedule, table, replay)

    replays()


def test_a_replay_shows_a_buffer_that_was_rebound_and_not_written():
    layers, table = hooked()
    replay = captured(layers)
    table._gates.tokens = layers[1].steer_tokens = layers[1].steer_tokens.clone()
    with pytest.raises(AssertionError):
        follow([[(8, "runs", 2, 0)] * SLOTS], table, replay)
    assert added(layers[1], 2) == [8, 8]  # Run eagerly, it hides the fault.


class NoWaiting(TorchDispatchMode):
    """Fails on any operation whose result the host would have to wait for, on a GPU."""

    def __torch_dispatch__(self, operation, _types, arguments=(), options=None):
        assert not {torch.Tag.data_dependent_output} & set(operation.tags), operation
        assert operation.overloadpacket not in (
            torch.ops.aten.nonzero,
            torch.ops.aten.masked_select,
        )
        return operation(*arguments, **(options or {}))


def test_a_probe_opens_a_later_layer_s_gate_in_frozen_graphs_with_no_wait_on_the_host():
    layers, table = hooked()
    replay = captured(layers)
    steering = Steering(5, [1, 0], 3, when=Probe(1, [0, 1], bias=-1))
    table.admit("a", Carried(Intervention([steering]), readings_key="a"), [0])
    with NoWaiting():
        step_of(table, "a", 0, 4)
        replay(1, [5.0, 5.0, 0.5, 2.0])
        later = replay(5, [9.0] * 4)
        table.readings.collect()
    assert later == [0, 3, 0, 3]
    record = as_record(*table.readings.take(["a"]), probes=0)
    assert (record.outcomes_before(4) == STEERED).tolist() == [False, True, False, True]


def step_of(table, name, computed, count):
    return table.fill([name], np.array([computed]), np.array([count]), torch.zeros(count).int())


def test_ablation_reads_hidden_plus_residual():
    layers, table = hooked()
    table.admit("a", Carried(Intervention([Steering(1, [2, 0], mode="ablate", tokens="all")])), [0])
    step_of(table, "a", 0, 1)
    hidden, residual = layers[1](torch.tensor([[1.0, 2.0]]), torch.tensor([[10.0, 20.0]]))
    assert (hidden + residual).tolist() == [[0.0, 22.0]]


def test_an_unknown_request_layer_or_token_is_never_run_plain():
    _, table = hooked()
    with pytest.raises(KeyError):
        step_of(table, "stranger", 0, 1)
    with pytest.raises(ValueError, match="not hooked"):
        table.admit("a", Carried(Intervention([Steering(2, [1, 0])])), [0])
    table.admit("a", carried(2), TOKENS[2][:PROMPT])
    with pytest.raises(RuntimeError, match="skipped or repeated"):
        step_of(table, "a", PROMPT + 1, 1)


def test_readings_that_nobody_takes_expire(monkeypatch):
    layers, table = hooked()
    for name in (1, 4):
        table.admit(str(name), carried(name), TOKENS[name][:PROMPT])
        step_of(table, str(name), PROMPT, 1)
        added(layers[1], 1)
        table.readings.collect()
        table.forget([str(name)])
        monkeypatch.setattr("time.monotonic", lambda: 1e12)
    assert [len(readings) for readings, _ in table.readings.take(["1", "4"])] == [0, 1]


FORMS = {
    "a pair": lambda stream: (stream / 4, 3 * stream / 4),
    "a stream and None": lambda stream: (stream, None),
    "a stream": lambda stream: stream,
    "a batch of one": lambda stream: stream[None],
}


@pytest.mark.parametrize("form", FORMS)
def test_one_compiled_graph_follows_the_buffers_in_each_form_of_output(form):
    class Formed(torch.nn.Module):
        def forward(self, stream):
            return FORMS[form](stream)

    def stream_after(stream):
        output = layer(stream)
        parts = output if isinstance(output, tuple) else (output,)
        return sum(part for part in parts if part is not None).reshape(-1, 2)[:, 0]

    layer, graphs = Formed(), []
    table = SteeringTable({1: layer}, 2, SLOTS, 64, torch.device("cpu"), marks())
    torch.compiler.reset()
    compiled = torch.compile(
        stream_after, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True
    )
    torch._dynamo.mark_dynamic(first := torch.ones(5, 2), 0)
    assert compiled(first).tolist() == [1] * 5
    table.admit("a", Carried(Intervention([Steering(1, [1, 0], 3, window=(1, 3))])), [0])
    step_of(table, "a", 0, 5)
    assert compiled(torch.ones(7, 2)).tolist() == [1, 1, 4, 4, 1, 1, 1]
    assert len(graphs) == 1


def test_one_compiled_graph_passes_a_probe_s_verdict_to_a_later_layer():
    """Once its writes are made functional, a graph must still read the buffer that it wrote."""
    layers, table = hooked()

    def both(hidden):
        return layers[5](*layers[1](hidden, torch.zeros_like(hidden)))[0][:, 0]

    torch.compiler.reset()
    compiled = torch.compile(both, backend="aot_eager", fullgraph=True)
    steering = Steering(5, [1, 0], 3, tokens="all", when=Probe(1, [0, 1]))
    table.admit("a", Carried(Intervention([steering])), [0])
    step_of(table, "a", 0, 2)
    assert compiled(torch.tensor([[0.0, 1.0], [0.0, -1.0]])).tolist() == [3, 0]
    assert compiled(torch.tensor([[0.0, -1.0], [0.0, 1.0]])).tolist() == [0, 3]


def test_the_v2_adapter_follows_the_runner_s_batch_order():
    layers, table = hooked()
    batch = SimpleNamespace(
        req_ids=["b", "a"],
        num_computed_tokens_np=np.array([3, 0]),
        num_scheduled_tokens=np.array([2, 2]),
        input_ids=torch.zeros(4).int(),
    )
    runner = SimpleNamespace(prepare_inputs=lambda *_: batch)
    steered_steps = follow_v2(runner, table)
    new = [
        SimpleNamespace(
            req_id=name,
            prompt_token_ids=[0] * PROMPT,
            prefill_token_ids=[0] * (PROMPT + 1),
            sampling_params=SimpleNamespace(extra_args=wire),
        )
        for name, wire in (
            ("a", {"steer_clear": 1}),
            ("b", {"steer_layer": 1, "steer_vector": [7, 0]}),
        )
    ]
    step = SimpleNamespace(scheduled_new_reqs=new)
    execution = SimpleNamespace(cg_mode=SimpleNamespace(name="PIECEWISE"))
    assert runner.prepare_inputs(step, None, execution, 0) is batch
    assert steered_steps == {"PIECEWISE": 1}
    assert added(layers[1], 4) == [0, 7, 0, 0]
