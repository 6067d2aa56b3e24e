import re
from pathlib import Path

import pytest

from sotlab.cluster.config import Cluster, Servers, load_cluster, seconds
from sotlab.errors import UserError
from sotlab.runs.bundled import bundled


def loaded(tmp_path, text):
    (tmp_path / "c.yaml").write_text(f"gpus_per_node: 4\n{text}\n")
    return load_cluster(str(tmp_path / "c.yaml"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [("90m", 5400), ("12 h", 43200), ("2d", 172800), ("12:00:00", 43200), ("1-02:03:04", 93784)],
)
def test_times(text, expected):
    assert seconds(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time: 12:00:00", 'in quotes, as "12:00:00"'),  # YAML makes it 43200.
        ("time: 30", "with its unit"),
        ('time: "12:00"', "with its unit"),  # Twelve minutes, to Slurm.
        ("time: 5m", "must exceed grace"),
        ("stages: {train: {time: 3m}}", "must exceed grace"),
        ("memory: 64", "as 500M or 64G"),
        ("account: 0123", "Put it in quotes"),  # YAML makes it 83.
        ("partiton: gpu", "Did you mean 'partition'"),
        ("stages: {train: {tiem: 1h}}", "Did you mean 'time'"),
        ("gpus: 2", "goes under `stages`"),
        ("stages: {scan: {gpus: 5}}", "more than gpus_per_node"),
        ("shards: yes", "a whole number"),
        ('partition: "gpu\\n#SBATCH --uid=0"', "one line of text"),
        ('options: {comment: "a\\nrm x"}', "one line of text"),
        ('options: {"comment=a\\nrm x": 1}', "long name"),
        ("options: {--exclusive: true}", "no dashes"),
        ("options: {mem: 4G}", "Use the key memory"),
        ("options: {array: 0-3}", "sets array itself"),
        ("gpu_type: 'a100:8'", "gpu_type"),
        ("setup: if true; then", "bash cannot read it"),
    ],
)
def test_a_mistake_is_named_with_its_fix(tmp_path, text, message):
    with pytest.raises(UserError, match=re.escape(message)):
        loaded(tmp_path, text)


def test_cpu_jobs_and_then_matching_stages_change_what_a_job_asks_for(tmp_path):
    cluster = loaded(
        tmp_path,
        "partition: gpu\ntime: 6h\noptions: {constraint: h100, exclusive: true}\n"
        "cpu_jobs: {partition: cpu, options: {constraint: null}}\n"
        "stages: {'judge-*': {time: 1h, shards: '2'}, judge-cues: {time: 2h}}",
    )
    on_gpus, on_cpus = cluster.resources("judge-llm", True), cluster.resources("judge-cues", False)
    assert (on_gpus.partition, on_gpus.time, on_gpus.shards) == ("gpu", "1h", 2)
    assert (on_cpus.partition, on_cpus.time, on_cpus.shards) == ("cpu", "2h", 2)
    assert on_cpus.options == {"constraint": None, "exclusive": True}
    assert cluster.resources("train", True).time == "6h"


def test_a_name_is_looked_for_in_the_working_folder_and_then_in_sotlab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shipped = {own.stem: load_cluster(own.stem) for own in bundled("configs").glob("clusters/*")}
    sizes = {name: own.gpus_per_node for name, own in shipped.items()}
    assert sizes == {"gpu8": 8, "preemptible": 8, "local": 0}
    Path("configs/clusters").mkdir(parents=True)
    Path("configs/clusters/gpu8.yaml").write_text("gpus_per_node: 3")
    assert load_cluster("gpu8").gpus_per_node == 3
    with pytest.raises(UserError, match="Did you mean 'local'"):
        load_cluster("locl")


def test_the_manual_lists_every_key():
    manual = (Path(__file__).parents[2] / "docs" / "config.md").read_text()
    keys = [*Cluster.model_fields, *(f"servers.{name}" for name in Servers.model_fields)]
    assert [key for key in keys if f"`{key}`" not in manual and key != "servers"] == []
