"""Stand-ins for the layouts in which a hook would run, and be wrong."""

from types import SimpleNamespace

import pytest
import torch
from support.stand_ins import marks

from sotlab import UserError
from sotlab.engines.layers import find_layers
from sotlab.engines.vllm_engine.arguments import check_layout
from sotlab.engines.vllm_engine.survey import Survey, obstacle
from sotlab.engines.vllm_engine.table import SteeringTable

WIDTH, CPU = 64, torch.device("cpu")


class Layer(torch.nn.Module):
    def __init__(self, ranks=1, form=lambda hidden, residual: (hidden, residual)):
        super().__init__()
        self.linear, self.ranks, self.form = torch.nn.Linear(WIDTH, WIDTH), ranks, form

    def forward(self, hidden, residual):
        stream = self.ranks * hidden + residual  # As if it summed what each rank returned.
        return self.form(self.linear(torch.nn.functional.rms_norm(stream, [WIDTH])), stream)


def offloaded(layer):
    """As vLLM's CPU offloading does where the GPU cannot read the host's memory."""
    plain = layer.forward

    def forward(*arguments):
        layer.forward = plain
        try:
            return torch.func.functional_call(layer, {}, arguments)
        finally:
            layer.forward = forward

    layer.forward = forward
    return layer


def surveyed(*layers, size=1.0):
    def run(ids):
        output = [size * torch.ones(len(ids), WIDTH)] * 2
        for layer in layers:
            output = layer(*output)

    survey = Survey(layers, WIDTH, CPU, run)
    prints = survey.fingerprints([0])
    table = SteeringTable({0: layers[0]}, WIDTH, 2, 8, CPU, marks())
    report = {"obstacle": None, "fingerprints": prints, "doses": [survey.dose(table, 0)]}
    assert not layers[0].steer_tokens.any()
    return report


@pytest.mark.parametrize("size", [1, 1e5])
def test_a_sound_layer_passes_at_any_size_of_stream(size):
    assert surveyed(Layer(), Layer(), size=size)["doses"] == pytest.approx([1], abs=0.01)
    assert obstacle([surveyed(Layer(), size=size)] * 2, [0]) is None


def test_a_deferred_sum_over_ranks_shows_in_the_dose_and_between_the_ranks():
    assert "arrives at 2.00 times" in obstacle([surveyed(Layer(), Layer(ranks=2))], [0])
    assert "only a part of the stream" in obstacle([surveyed(Layer()), surveyed(Layer())], [0])


def test_a_hook_that_fires_twice_is_refused():
    with pytest.raises(UserError, match="2 times in one step"):
        surveyed(offloaded(Layer()))


@pytest.mark.parametrize(
    "form",
    [
        lambda hidden, residual: (hidden[:4], residual[:4]),
        lambda hidden, _: torch.stack([hidden] * 4, dim=1),
        lambda hidden, residual: (hidden, residual[:, :8]),
        lambda hidden, residual: (hidden, residual, hidden),
    ],
    ids=["a slice of the tokens", "several streams", "no residual", "a third part"],
)
def test_what_is_not_one_stream_of_all_tokens_is_refused(form):
    with pytest.raises(UserError, match="not one residual stream"):
        surveyed(Layer(form=form))


def test_a_tower_of_the_same_depth_is_told_apart_or_refused():
    lists = {"tower": [torch.nn.Identity()] * 2, "text": [Layer(), Layer()]}
    model = torch.nn.ModuleDict({name: torch.nn.ModuleList(own) for name, own in lists.items()})
    assert find_layers(model, 2, lambda layer: isinstance(layer, Layer)) is model["text"]
    with pytest.raises(UserError, match="2 lists of 2"):
        find_layers(model, 2)


@pytest.mark.parametrize(
    ("splits_tokens", "monokernel", "dtype", "message"),
    [
        (True, None, torch.bfloat16, "data parallelism together"),
        (False, "on", torch.bfloat16, "monokernel"),
        (False, None, torch.float16, r"divides this model's stream by 2\.5"),
    ],
)
def test_a_layout_that_no_measurement_shows_is_refused(splits_tokens, monokernel, dtype, message):
    parallel = SimpleNamespace(pipeline_parallel_size=1, prefill_context_parallel_size=1)
    vars(parallel).update(use_ubatching=False, use_sequence_parallel_moe=splits_tokens)
    deepseek = SimpleNamespace(kv_lora_rank=512, routed_scaling_factor=2.5)
    config = SimpleNamespace(
        speculative_config=None,
        parallel_config=parallel,
        kernel_config=SimpleNamespace(monokernel=monokernel),
        model_config=SimpleNamespace(hf_text_config=deepseek, dtype=dtype),
    )
    with pytest.raises(UserError, match=message):
        check_layout(config)
