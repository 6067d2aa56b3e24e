from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

from sotlab import Steering
from sotlab.engines.vllm_engine.runners import follow_v2
from sotlab.engines.vllm_engine.table import SteeringTable

SLOTS, PROMPT = 3, 4
CAPTURE_SIZES = (1, 2, 4, 8, 16)


class Layer(torch.nn.Module):
    def forward(self, hidden, residual):
        return hidden, residual


def hooked():
    layers = {1: Layer(), 5: Layer()}
    return layers, SteeringTable(layers, 2, SLOTS, 64, torch.device("cpu"))


def added(layer, tokens):
    return layer(torch.zeros(tokens, 2), torch.zeros(tokens, 2))[0][:, 0].tolist()


def steering_of(request):
    """Request n adds n, so the output shows whose vector a token got. Request 0 is plain."""
    tokens = "all" if request % 3 == 0 else "generated"
    return Steering(1 if request % 2 else 5, [1, 0], request, tokens=tokens) if request else None


chunks = st.tuples(st.integers(0, 8), st.integers(1, 5))
steps = st.dictionaries(st.integers(0, 9), chunks, min_size=1, max_size=SLOTS)
schedules = st.lists(st.tuples(steps, st.sets(st.integers(0, 9))), max_size=12)


def follow(schedule, table):
    """Fills the table for each step, and yields each layer with what its tokens should gain."""
    live = set()
    for batch, finished in schedule:
        for request in batch.keys() - live:
            table.admit(str(request), steering_of(request), PROMPT)
        table.fill([str(request) for request in batch], *np.array(list(batch.values())).T)
        for index in (1, 5):
            expected = []
            for request, (start, count) in batch.items():
                own = steering_of(request)
                expected += [
                    request
                    if own and own.layer == index and (own.tokens == "all" or at >= PROMPT)
                    else 0
                    for at in range(start, start + count)
                ]
            yield index, expected
        table.forget(map(str, finished))
        live = (live | batch.keys()) - finished
    table.forget(map(str, live))


@given(schedules)
def test_any_schedule_steers_exactly_the_right_tokens(schedule):
    """Ten requests share three slots, and come, go, reorder and start again at will."""
    layers, table = hooked()
    for index, expected in follow(schedule, table):
        assert added(layers[index], len(expected) + 20) == expected + [0] * 20


def captured(layers):
    """As a CUDA graph is: one for each padded size, tied to the tensors that it saw, unguarded."""
    return {
        (index, size): make_fx(layer)(torch.zeros(size, 2), torch.zeros(size, 2))
        for index, layer in layers.items()
        for size in CAPTURE_SIZES
    }


def assert_replays(schedule, table, graphs):
    for index, expected in follow(schedule, table):
        size = min(own for own in CAPTURE_SIZES if own >= len(expected))
        assert added(graphs[index, size], size) == expected + [0] * (size - len(expected))


def test_graphs_captured_before_any_request_replay_every_schedule():
    layers, table = hooked()
    graphs = captured(layers)

    @given(schedules)
    def replay(schedule):
        assert_replays(schedule, table, graphs)

    replay()


def test_a_replay_shows_a_buffer_that_was_rebound_and_not_written():
    layers, table = hooked()
    graphs, schedule = captured(layers), [({3: (0, 2)}, set())]
    table._slots[1] = layers[1].steer_slots = layers[1].steer_slots.clone()
    with pytest.raises(AssertionError):
        assert_replays(schedule, table, graphs)
    assert added(layers[1], 2) == [3, 3]  # Run eagerly, it hides the fault.


def test_ablation_reads_hidden_plus_residual():
    layers, table = hooked()
    table.admit("a", Steering(1, [2, 0], mode="ablate", tokens="all"), PROMPT)
    table.fill(["a"], np.array([0]), np.array([1]))
    hidden, residual = layers[1](torch.tensor([[1.0, 2.0]]), torch.tensor([[10.0, 20.0]]))
    assert (hidden + residual).tolist() == [[0.0, 22.0]]


def test_an_unknown_request_or_layer_is_never_run_plain():
    _, table = hooked()
    with pytest.raises(KeyError):
        table.fill(["stranger"], np.array([0]), np.array([1]))
    with pytest.raises(ValueError, match="not hooked"):
        table.admit("a", Steering(2, [1, 0]), PROMPT)


def test_one_compiled_graph_follows_the_buffers():
    layers, table = hooked()
    graphs = []
    compiled = torch.compile(
        lambda hidden, residual: layers[1](hidden, residual),
        backend=lambda graph, _: graphs.append(graph) or graph,
        fullgraph=True,
        dynamic=True,
    )
    assert added(compiled, 5) == [0] * 5
    table.admit("3", steering_of(3), PROMPT)
    table.fill(["3"], np.array([0]), np.array([4]))
    assert added(compiled, 7) == [3, 3, 3, 3, 0, 0, 0]
    assert len(graphs) == 1


def test_the_v2_adapter_follows_the_runner_s_batch_order():
    layers, table = hooked()
    batch = SimpleNamespace(
        req_ids=["b", "a"],
        num_computed_tokens_np=np.array([3, 0]),
        num_scheduled_tokens=np.array([2, 2]),
    )
    runner = SimpleNamespace(prepare_inputs=lambda *_: batch)
    steered_steps = follow_v2(runner, table)
    new = [
        SimpleNamespace(
            req_id=name, prompt_len=PROMPT, sampling_params=SimpleNamespace(extra_args=wire)
        )
        for name, wire in (("a", None), ("b", steering_of(7).to_wire()))
    ]
    step = SimpleNamespace(scheduled_new_reqs=new)
    execution = SimpleNamespace(cg_mode=SimpleNamespace(name="PIECEWISE"))
    assert runner.prepare_inputs(step, None, execution, 0) is batch
    assert steered_steps == {"PIECEWISE": 1}
    assert added(layers[1], 4) == [0, 7, 0, 0]
