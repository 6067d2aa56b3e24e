import json

import pytest
from support.models import EAGER
from support.playground import playing, wait_for

pytestmark = pytest.mark.vllm


def test_any_layer_is_steered_and_a_hang_up_aborts_the_requests(
    subject_of, tiny, tmp_path, monkeypatch
):
    from vllm.v1.engine.async_llm import AsyncLLM

    left_running, abort = [], AsyncLLM.abort

    async def noted(llm, *arguments, **options):
        await abort(llm, *arguments, **options)
        left_running.append(llm.output_processor.get_num_unfinished_requests())

    monkeypatch.setattr(AsyncLLM, "abort", noted)
    engine = {"kind": "vllm", "eager": EAGER, "gpu_memory": 0.3}
    subject = subject_of({"name": tiny(), "dtype": "float32", "engine": engine}, ignore_eos=True)
    with playing(subject, tmp_path) as client:
        client.ask("vector", name="mine", text="Oh, wait! | It is so.\nHmm, no. | Yes, it is.")
        for layer in (0, 3):
            setting = {
                "directions": [{"name": "mine", "dose": 1, "unit": "residual"}],
                "layer": layer,
            }
            found = client.replies(prompt="Why?", setting=setting, probe={"name": "mine"})
            assert len({own["text"] for own in found.values()}) == 3
            assert sum(found["steered"]["readings"]) > sum(found["plain"]["readings"])
            assert "".join(found["steered"]["tokens"]) == found["steered"]["text"]

        events = client.events(prompt="Why?", setting={"temperature": 1e-40})
        streamed = [
            token for event in events if event["kind"] == "tokens" for token in event["ids"]
        ]
        greedy = client.replies(prompt="Why?", setting={"temperature": 0})["plain"]
        assert streamed
        assert streamed == greedy["ids"][: len(streamed)]  # The last comes with the reply.

        trial = {"prompt": "Go on.", "setting": setting | {"max_tokens": 1000}}
        with client.stream("POST", "/api/replies", json=trial) as response:
            lines = response.iter_lines()
            while json.loads(next(lines)).get("arm") != "random":
                pass
        wait_for(lambda: len(left_running) == 3)
        assert left_running[-1] == 0
