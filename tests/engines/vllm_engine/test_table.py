from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sotlab import Steering
from sotlab.engines.vllm_engine.runners import follow_v2
from sotlab.engines.vllm_engine.table import SteeringTable

SLOTS, PROMPT = 3, 4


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


@given(st.lists(st.tuples(steps, st.sets(st.integers(0, 9))), max_size=12))
def test_any_schedule_steers_exactly_the_right_tokens(schedule):
    """Ten requests share three slots, and come, go, reorder and start again at will."""
    layers, table = hooked()
    live = set()
    for batch, finished in schedule:
        for request in batch.keys() - live:
            table.admit(str(request), steering_of(request), PROMPT)
        table.fill([str(request) for request in batch], *np.array(list(batch.values())).T)
        for index, layer in layers.items():
            expected = []
            for request, (start, count) in batch.items():
                own = steering_of(request)
                expected += [
                    request
                    if own and own.layer == index and (own.tokens == "all" or at >= PROMPT)
                    else 0
                    for at in range(start, start + count)
                ]
            padding = [0] * 20
            assert added(layer, len(expected) + 20) == expected + padding
        table.forget(map(str, finished))
        live = (live | batch.keys()) - finished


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
