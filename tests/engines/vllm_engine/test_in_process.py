import pytest
from support.contract import *  # noqa: F403
from support.contract import FIXED_LENGTH, HABITS, LAYER, QUESTION, vector
from support.models import EAGER

from sotlab import Model, ModelConfig, Speaker, Steering, UserError

pytestmark = pytest.mark.vllm


@pytest.fixture(scope="module")
def model(tiny, runner):
    engine = {"kind": "vllm", "eager": EAGER, "gpu_memory": 0.3, "steer_layers": [LAYER, 2]}
    folder = tiny(**HABITS)
    model = Model(ModelConfig(name=folder, dtype="float32", engine=engine))
    yield model
    runner.run(model.close())


async def test_a_layer_that_was_not_hooked_is_an_error(model, journal):
    await Speaker(model, journal, FIXED_LENGTH).reply(QUESTION, draw=0)
    with pytest.raises(UserError, match=r"engine\.steer_layers"):
        await Speaker(model, journal, FIXED_LENGTH, Steering(0, vector(0))).reply(QUESTION, draw=0)
