"""What is refused or reported around vLLM. None of it needs vLLM itself."""

import pytest

from sotlab import ModelConfig, Sampling, Steering, UserError
from sotlab.engines.vllm_engine import doctor


@pytest.mark.parametrize(
    ("graphs", "steps", "verdict"),
    [
        (True, {"FULL": 9, "PIECEWISE": 2, "NONE": 1}, "passed"),
        (True, {"FULL": 9, "NONE": 3}, "FAILED"),
        (True, {}, "FAILED"),
        (True, None, "skipped"),
        (False, {"NONE": 12}, "skipped"),
    ],
)
def test_the_doctor_passes_graphs_only_if_steered_steps_replayed_both_kinds(graphs, steps, verdict):
    assert doctor._check_graphs({"cuda_graphs": graphs, "steered_steps": steps}).verdict == verdict


async def test_the_doctor_refuses_a_variant_that_transformers_cannot_match(tiny):
    with pytest.raises(UserError, match=r"variant\.load_format"):
        await doctor.examine(ModelConfig(name=tiny(), variant={"load_format": "dummy"}))


def test_a_dose_beyond_float16_is_refused_for_float16_alone():
    steering = Steering(0, [1.0, 0.0], scale=70_000)
    steering.check_fits(1, 2)
    with pytest.raises(UserError, match="float16 ends at 65,504"):
        steering.check_fits(1, 2, float16=True)


def test_a_temperature_that_vllm_would_fail_on_each_call_is_refused():
    Sampling(temperature=2).check_vllm_takes_it()
    with pytest.raises(UserError, match="at most 2"):
        Sampling(temperature=2.5).check_vllm_takes_it()


def test_a_server_cannot_be_told_both_to_steer_and_not_to(cli, tiny):
    code, _, err = cli("serve", tiny(), "--no-steering", "--layer", 1)
    assert (code, "not both" in err) == (2, True)
