import json

import pytest
from faults.processes import Child, command, reply_to


@pytest.fixture
def spawn(tmp_path):
    """Starts a function in a process of its own, which does not outlive the test."""
    children = []

    def start(target, *arguments):
        children.append(Child(tmp_path, target, *arguments))
        return children[-1]

    yield start
    for child in children:
        child.stop()


@pytest.fixture
def experiment(server, tmp_path):
    """The command for a study of 2 x 40 calls to the fake server, four at a time."""
    server.answer = reply_to
    model = {"name": "served", "engine": {"url": server.url, "concurrency": 4, "retries": 0}}
    study = {
        "study": "traces",
        "speakers": {"a": {"model": model}, "b": {"model": model, "instruction": "Doubt."}},
        "problems": {"countdown": {"count": 10}},
        "samples": 4,
        "pairs": {"p": {"arm": "b", "control": "a"}},
        "judges": {"cues": {"instruments": ["conversational"]}},
    }
    (tmp_path / "e.yaml").write_text(json.dumps(study))
    return ["run", "e.yaml", "--out", "run"]


@pytest.fixture
def sotlab(spawn, experiment):
    """Starts that experiment, after `prepare` has run in its process."""
    return lambda *options, prepare=None: spawn(command, [*experiment, *options], prepare)


@pytest.fixture
def generate(sotlab, cli, experiment):
    """The options for one stage of 40 calls, whose inputs are there."""
    assert cli(*experiment, "--stage", "problems")[0] == 0
    return ["--stage", "generate-a"]
