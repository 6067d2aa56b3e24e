"""The machines that the experiments' stages ask for."""

import pytest
from support.studies import EXPERIMENTS

from sotlab import Model
from sotlab.cli.experiments import experiment_in
from sotlab.cluster.config import Cluster
from sotlab.cluster.jobs import jobs_of
from sotlab.errors import UserError

EMERGENCE = EXPERIMENTS / "emergence" / "paper.yaml"
# RL sets a policy's context itself, and the one that speaks afterwards has a limit of 32,768.
POLICIES = {"Qwen/Qwen2.5-3B", "Qwen/Qwen2.5-3B-Instruct", "meta-llama/Llama-3.2-3B"}


def asked(file, *overrides, **cluster):
    """Each job's shards, nodes and GPUs on a node."""
    experiment = experiment_in(file, list(overrides), None, False)
    jobs = jobs_of(experiment, Cluster.model_validate({"gpus_per_node": 8, "shards": 8} | cluster))
    return {job.label: (job.shards, job.machines.nodes, job.machines.gpus) for job in jobs}


def test_each_training_run_is_a_task_and_only_work_on_models_holds_gpus(lab):
    assert asked(EMERGENCE, "seeds=2", shards=3) == {
        "problems": (None, 1, 0),
        "pairs.shards": (3, 1, 8),
        "pairs.merge": (None, 1, 8),
        "prime.shards": (16, 1, 8),
        "prime.merge": (None, 1, 0),
        "train.shards": (20, 1, 8),
        "train.merge": (None, 1, 0),
        "judge-judge.shards": (3, 1, 8),
        "judge-judge.merge": (None, 1, 8),
        "report": (None, 1, 0),
    }
    assert {gpus for *_, gpus in asked(EMERGENCE, gpus_per_node=0).values()} == {0}
    assert asked(EMERGENCE, stages={"problems": {"gpus": 1}})["problems"] == (None, 1, 1)


@pytest.mark.parametrize(
    ("hardware", "nodes", "gpus"),
    [
        ("{processes: 32}", 4, 8),
        ("{processes: 4, rollouts: server, server_gpus: 2}", 1, 6),
        ("{processes: 8, rollouts: server, url: 'http://localhost:8000'}", 2, 5),
        ("{processes: 8, rollouts: server, url: 'http://gpu7:8000'}", 1, 8),
        ("{processes: 8, machines: 4, launcher: [srun], rollouts: vllm}", 4, 2),
    ],
)
def test_training_takes_as_many_nodes_as_it_needs(lab, hardware, nodes, gpus):
    lab.cluster(gpus_per_node=8)
    lab.submit(f"hardware={hardware}", "--dry-run", file=EMERGENCE)
    (script,) = (own.read_text() for own in lab.folder.glob("run/slurm/*-train.shards.sbatch"))
    assert f"--nodes={nodes}\n" in script
    assert f"--gres=gpu:{gpus}\n" in script
    assert ("--array=0-29%1\n" in script) == ("gpu7" in hardware)
    (config,) = lab.folder.glob("run/slurm/config-*.yaml")
    own = experiment_in(config, [], None, False).config.hardware
    assert (own.machines, own.gpus_per_machine) == (nodes, gpus)
    assert ("TORCH_ELASTIC_SHUTDOWN_TIMEOUT=240\n" in script) == (nodes > 1)
    assert own.launcher[:1] == (("srun",) if nodes > 1 else ())


def test_a_merge_without_gpus_does_not_ask_for_what_its_training_does(lab):
    stages = {"train": {"time": "2d", "partition": "h100"}}
    lab.cluster(gpus_per_node=8, cpu_jobs={"partition": "cpu", "time": "4h"}, stages=stages)
    lab.submit("--dry-run", file=EMERGENCE)
    (script,) = (own.read_text() for own in lab.folder.glob("run/slurm/*-train.merge.sbatch"))
    assert "--partition=cpu\n" in script and "--time=4:00:00\n" in script


@pytest.mark.parametrize(
    ("change", "servers"),
    [({"revision": "step2"}, 2), ({"dtype": "float16"}, 2), ({"template_args": {"a": 1}}, 1)],
)
def test_models_at_one_address_share_a_server_only_if_it_would_load_the_same(lab, change, servers):
    one = lab.speaker("org/model")
    lab.experiment(speakers={"one": one, "two": {"model": one["model"] | change}})
    assert asked(lab.folder / "e.yaml")["play.shards"] == (8, 1, servers)


def test_servers_are_packed_onto_nodes_and_one_elsewhere_takes_no_gpu(lab):
    sizes = {"a": 2, "b": 6, "c": 4, "d": 4}
    speakers = {n: lab.speaker(n, size, tensor_parallel=size) for n, size in sizes.items()}
    lab.experiment(speakers=speakers | {"again": speakers["a"]})
    assert asked(lab.folder / "e.yaml")["play.shards"] == (8, 2, 8)
    assert asked(lab.folder / "e.yaml", servers={"start": False})["play.shards"] == (8, 1, 0)
    elsewhere = [f"speakers.{n}.model.engine.url=http://gpu7:8000" for n in "bc"]
    assert asked(lab.folder / "e.yaml", *elsewhere)["play.shards"] == (8, 1, 6)
    with pytest.raises(UserError, match="b asks for 6 GPUs, and gpus_per_node is 4"):
        asked(lab.folder / "e.yaml", gpus_per_node=4)
    with pytest.raises(UserError, match="must know its model"):
        asked(lab.folder / "e.yaml", "speakers.b.model.name=http://127.0.0.1:6/v1")


@pytest.mark.parametrize(
    "file", sorted(EXPERIMENTS.glob("*/paper*.yaml")), ids=lambda f: f.parent.name
)
def test_no_model_of_a_paper_is_left_at_its_own_context_limit(lab, file):
    """vLLM would want the cache for one such request, which can be hundreds of GB."""
    whole = experiment_in(file, [], None, False)
    stages = [stage for own in (*whole.missing, whole) for stage in own.stages.values()]
    models = [own for stage in stages for own in stage.models if isinstance(own, Model)]
    assert models
    assert {own.name for own in models if not own.config.engine.max_context} <= POLICIES


@pytest.mark.parametrize(
    "file", sorted(EXPERIMENTS.glob("*/paper.yaml")), ids=lambda f: f.parent.name
)
def test_the_copy_that_jobs_read_is_the_same_experiment(lab, file):
    lab.cluster(gpus_per_node=8)
    lab.submit("--dry-run", "--smoke", file=file)
    whole = experiment_in(file, [], lab.folder / "run", True, on_cluster=True)
    for own in (*whole.missing, whole):
        (config,) = own.run.path.glob("slurm/config-*.yaml")
        copy = experiment_in(config, [], own.run.path, False)
        assert copy.config.model_dump(mode="json") == own.config.model_dump(mode="json")
        assert list(copy.stages) == list(own.stages)
