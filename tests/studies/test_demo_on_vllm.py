import gc
import json

import psutil
import pytest
import torch
from support.models import EAGER
from transformers import PreTrainedModel

from sotlab.plan import experiment
from sotlab.runs.folder import Run

pytestmark = pytest.mark.vllm


@pytest.mark.usefixtures("worker_in_the_engine")
def test_a_run_goes_from_vllm_to_transformers_and_back_freeing_each(
    cli, tiny, tmp_path, monkeypatch
):
    earlier = set(psutil.Process().children(recursive=True))  # Another test's may still be ending.

    def held():
        gc.collect()
        started = set(psutil.Process().children(recursive=True)) - earlier
        engines = [process for process in started if "VLLM" in process.name()]
        weights = [thing for thing in gc.get_objects() if issubclass(type(thing), PreTrainedModel)]
        return len(engines), len(weights), torch.cuda.memory_allocated() // 2**26

    folder, run_stage, after = tiny(), experiment.run_stage, {}
    before = held()

    def watched(stage, *others):
        run_stage(stage, *others)
        after[stage.name] = held()

    monkeypatch.setattr(experiment, "run_stage", watched)
    settings = [f"model={folder}", f"model.engine={{kind: vllm, eager: {EAGER}}}", "organism=null"]
    code, _, err = cli("demo", "--smoke", "--out", "run", *settings)
    assert code == 0, err
    assert after.keys() >= {"sae", "scan", "screen", "confirm", "select", "steer"}
    assert set(after.values()) == {before}
    run = Run(tmp_path / "run")
    lines = [
        line for path in run.journal.folder.iterdir() for line in path.read_text().splitlines()
    ]
    assert {json.loads(line)["result"].get("engine", "vllm") for line in lines} == {"vllm"}
    assert len(run.table("traces")) == 12
