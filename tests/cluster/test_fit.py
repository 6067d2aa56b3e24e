"""What `submit` checks before it queues anything."""

import json
import re
from pathlib import Path

import pytest
import yaml
from support.manual import ROOT
from support.training import job

from sotlab import ModelConfig
from sotlab.cli.experiments import experiment_in
from sotlab.cluster import software
from sotlab.cluster.config import load_cluster
from sotlab.cluster.downloads import downloads_of
from sotlab.cluster.jobs import jobs_of
from sotlab.engines.memory import files_at_hand, vllm_bytes
from sotlab.errors import UserError
from sotlab.training import launch

# Approximate, as their makers publish them: GB of weights, layers, KV heads, and a head's size.
SHAPES = {
    r"Llama-3\.3-70B|Distill-Llama-70B": (141, 80, 8, 128),
    r"Qwen2\.5-72B": (145, 80, 8, 128),
    r"-32B": (66, 64, 8, 128),
    r"Qwen2\.5-7B|Distill-Qwen-7B": (15, 28, 4, 128),
    r"-8B": (16, 36, 8, 128),
    r"-3B": (6.4, 36, 8, 128),
    r"gemma-3-4b": (8.6, 34, 4, 256),
    r"gpt-oss-120b": (65, 36, 8, 64),
    r"gpt-oss-20b": (14, 24, 8, 64),
    r"Maverick.*FP8": (417, 48, 8, 128),
    r"Scout": (217, 48, 8, 128),
    r"Mistral-Large": (245, 88, 8, 128),
    r"Kimi-Linear": (98, 27, 1, 288),
    r"DeepSeek-V2\.5": (472, 60, 1, 288),
    r"DeepSeek-(V3|R1-0528)": (689, 61, 1, 288),
    r"MiniLM": (0.1, 6, 12, 32),
}
PAPERS = sorted(ROOT.glob("experiments/*/paper*.yaml"))
EMERGENCE = ROOT / "experiments" / "emergence" / "paper.yaml"


def shape_of(name):
    return next(shape for pattern, shape in SHAPES.items() if re.search(pattern, name))


@pytest.fixture
def cached(monkeypatch, tmp_path):
    """Every hub model has its config and its index here."""

    def folder(name, _revision):
        gigabytes, layers, heads, size = shape_of(name)
        context = 10_485_760 if "Scout" in name else 131_072
        path = tmp_path / "cache" / name
        path.mkdir(parents=True, exist_ok=True)
        config = {"num_hidden_layers": layers, "num_key_value_heads": heads, "head_dim": size}
        config |= {"num_attention_heads": heads, "max_position_embeddings": context}
        # A layer has about 12 weights for each square of the width.
        config["hidden_size"] = round((gigabytes * 1e9 / 2 / 12 / layers) ** 0.5)
        (path / "config.json").write_text(json.dumps(config))
        index = {"metadata": {"total_size": int(gigabytes * 1e9)}}
        (path / "model.safetensors.index.json").write_text(json.dumps(index))
        return path

    monkeypatch.setattr("sotlab.engines.hub.cached_folder", folder)


def submit(cli, file, *more, cluster="gpu8"):
    return cli("submit", file, "--cluster", cluster, "--out", "run", "--dry-run", *more)


@pytest.mark.parametrize("file", PAPERS, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_paper_file_fits_what_its_header_names(cli, tmp_path, cached, file):
    header = file.read_text().partition("\nstudy:")[0]
    stated = re.search(r"(\d) nodes? of eight (\d+) GB GPUs. Download: about ([\d,]+) GB", header)
    nodes, memory, download = (int(number.replace(",", "")) for number in stated.groups())
    (tmp_path / "c.yaml").write_text(f"{{gpus_per_node: 8, gpu_memory: {memory}G, memory: 64G}}")
    code, out, err = submit(cli, file, cluster="c.yaml")
    assert (code, "fits:" in out, "unknown" in out) == (0, True, False), err + out

    experiment = experiment_in(file, [], Path("run"), False)
    jobs = [
        j
        for each in (*experiment.missing, experiment)
        for j in jobs_of(each, load_cluster("c.yaml"))
    ]
    assert max(job.machines.nodes for job in jobs) == nodes
    assert sum(job.shards or 1 for job in jobs) <= 100
    names = {each.name for each in downloads_of(experiment) if each.kind != "SAE"}
    models = {each.name for each in downloads_of(experiment) if each.kind == "model"}
    assert sum(shape_of(name)[0] for name in models) == pytest.approx(download, rel=0.05)
    gated = {name for name in names if re.match("meta-llama/|google/gemma|mistralai/|Idav", name)}
    assert (
        set(re.findall(r"[\w-]+/[\w.-]*\w", header.partition("Gated:")[2].partition("from:")[0]))
        == gated
    )


@pytest.mark.parametrize(
    ("study", "setting", "message"),
    [
        (
            "interaction-tax",
            "speakers.deepseek.model.name=deepseek-ai/DeepSeek-V3",
            "needs at least 826",
        ),
        ("war-room", "speakers.scout.model.engine.max_context=null", "one request's KV cache"),
        ("emergence", "hardware.fsdp=false", "on each GPU in the stage train"),
        ("emergence", "hardware.gpu_memory=0.05", "hardware.gpu_memory gives vLLM"),
    ],
)
def test_what_does_not_fit_is_refused(cli, cached, study, setting, message):
    code, _, err = submit(cli, ROOT / "experiments" / study / "paper.yaml", setting)
    assert (code, message in err) == (2, True), err


def test_the_settings_that_are_said_to_train_a_3b_model_on_one_gpu_do(cli, cached):
    one_gpu = ["hardware={processes: 1, fsdp: false}", "arms=[none]"]
    code, _, err = submit(cli, EMERGENCE, *one_gpu)
    advice = re.findall(r"`(.*?)`", err.splitlines()[-1])
    assert (code, advice) == (
        2,
        ["hardware.gpu_memory=0.21", "rl.kl=0 hardware.gpu_memory=0.28", "rl.lora={}"],
    ), err
    for overrides in advice:
        assert submit(cli, EMERGENCE, *one_gpu, *overrides.split())[0] == 0
    assert submit(cli, EMERGENCE, *one_gpu, "rl.vectors={}")[0] == 0


def test_a_partner_takes_room_beside_the_trainer_or_gpus_for_its_server(cli, cached, tmp_path):
    (tmp_path / "p.py").write_text("async def play(speaker, problem, critic):\n    return 1")
    file, critic = tmp_path / "e.yaml", "rl.partners.critic.model"
    rl = {"protocol": "p.py:play", "lora": {}, "partners": {"critic": {"model": "Qwen/Qwen3-32B"}}}
    file.write_text(
        json.dumps({"study": "emergence", "models": {"m": "Qwen/Qwen2.5-3B"}, "rl": rl})
    )
    code, _, err = submit(cli, file)
    assert (code, "Frozen models take 79 GB" in err) == (2, True), err

    def train_job(*overrides):
        experiment = experiment_in(file, overrides, Path("run"), False)
        names = {download.name for download in downloads_of(experiment)}
        jobs = jobs_of(experiment, load_cluster("gpu8"))
        return next(job.machines for job in jobs if job.label == "train.shards"), names

    engine = "{url: 'http://127.0.0.1:8000/v1', tensor_parallel: 2, max_context: 4096}"
    served = f"{critic}={{name: Qwen/Qwen3-32B, engine: {engine}}}"
    assert submit(cli, file, served)[0] == 0
    machines, names = train_job(served)
    assert (machines.gpus, machines.stage_gpus, machines.servers[0].gpus) == (3, 1, range(1, 3))
    assert names == {"Qwen/Qwen2.5-3B", "Qwen/Qwen3-32B"}
    machines, names = train_job(served.replace("127.0.0.1", "example.invalid"))
    assert (machines.gpus, machines.servers, names) == (1, (), {"Qwen/Qwen2.5-3B"})
    code, _, err = submit(cli, file, served, "hardware.processes=16")
    assert (code, "only beside a trainer on one" in err) == (2, True), err


def test_a_name_says_nothing_of_a_size(cli):
    file = ROOT / "experiments" / "war-room" / "paper.yaml"
    for out in (submit(cli, file)[1], cli("run", file, "--dry-run")[1]):
        lines = [line for line in out.splitlines() if "Maverick" in line]
        assert [("unknown" in line, " GB" in line) for line in lines] == [(True, False)]


def test_a_smoke_run_keeps_its_parallelism(cli, tmp_path):
    assert submit(cli, EMERGENCE, "--smoke")[0] == 0
    (frozen,) = (tmp_path / "run" / "slurm").glob("config-*.yaml")
    hardware = yaml.safe_load(frozen.read_text())["hardware"]
    assert (hardware["processes"], hardware["fsdp"]) == (8, True)


@pytest.mark.parametrize(
    ("found", "message"), [((False, True), "CPU build"), ((True, False), "pip install 'vllm>=")]
)
def test_a_job_that_would_fall_back_is_refused(cli, tmp_path, monkeypatch, found, message):
    monkeypatch.setattr(software, "survey", lambda _: found)
    code, _, err = cli("submit", EMERGENCE, "--cluster", "gpu8", "--out", "run")
    assert (code, message in err, (tmp_path / "run").exists()) == (2, True, False)
    code, _, err = submit(cli, EMERGENCE)
    assert (code, message in err) == (0, True)
    (script,) = (tmp_path / "run" / "slurm").glob("*train.shards.sbatch")
    assert "torch.cuda.is_available()" in script.read_text()


def test_the_survey_reads_this_python():
    import sys
    from importlib.util import find_spec

    import torch

    assert software.survey(sys.executable) == (bool(torch.version.cuda), bool(find_spec("vllm")))


def test_the_shards_decide_a_model_s_size_and_a_quantised_index_does_not(tmp_path):
    """As DeepSeek-V3, whose index gives twice the size of its shards."""
    shards = {"a": "model-1.safetensors", "b": "model-2.safetensors"}
    index = {"metadata": {"total_size": 1400}, "weight_map": shards | {"c": shards["a"]}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": {"fmt": "e4m3"}}))
    config = ModelConfig(name=str(tmp_path))
    (tmp_path / shards["a"]).write_bytes(bytes(300))
    assert files_at_hand(config) is None
    (tmp_path / shards["b"]).write_bytes(bytes(400))
    (tmp_path / "consolidated.safetensors").write_bytes(bytes(700))
    assert vllm_bytes(files_at_hand(config)) == 1.2 * 700


@pytest.mark.parametrize(
    ("training", "gigabytes"),
    [
        ("rl: {lora: {}}, hardware: {rollouts: transformers}", 132),
        ("hardware: {rollouts: transformers, processes: 16, fsdp: true}", 1056),
    ],
)
def test_a_trainer_s_float32_copies_must_fit_the_node_s_ram(
    cli, cached, tmp_path, training, gigabytes
):
    file = tmp_path / "e.yaml"
    file.write_text(f"{{study: emergence, models: {{big: Qwen/Qwen3-32B}}, {training}}}")
    code, _, err = submit(cli, file)
    assert (code, f"at least {gigabytes} GB of RAM" in err) == (2, True), err
    advice = re.search(r"`(stages: .*)`", err)[1]
    (tmp_path / "c.yaml").write_text(f"gpus_per_node: 8\ngpu_memory: 80G\nmemory: 64G\n{advice}")
    assert submit(cli, file, cluster="c.yaml")[0] == 0


def test_a_model_on_a_cpu_must_fit_the_job_s_memory(cli, cached, tmp_path):
    (tmp_path / "e.yaml").write_text(
        "{study: collaboration-gap, moves: machine, speakers: {a: {model: Qwen/Qwen3-8B}}}"
    )
    (tmp_path / "c.yaml").write_text("{gpus_per_node: 0, memory: 32G}")
    code, _, err = submit(cli, "e.yaml", cluster="c.yaml")
    assert (code, "at least 38 GB of RAM" in err) == (2, True), err


def test_a_local_trainer_is_refused_before_it_outgrows_the_ram(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(launch, "machine_bytes", lambda: 1000)
    with pytest.raises(UserError, match="GB of RAM"):
        launch.run_job(job(tiny(), tmp_path, rl={"lora": {}}))


def test_a_lora_checkpoint_has_its_base_s_size_and_is_merged_in_ram(cli, cached, tmp_path):
    (tmp_path / "lora").mkdir()
    adapter = {"base_model_name_or_path": "Qwen/Qwen3-32B", "peft_type": "LORA"}
    (tmp_path / "lora" / "adapter_config.json").write_text(json.dumps(adapter))
    (tmp_path / "lora" / "adapter_model.safetensors").write_bytes(bytes(8))
    (tmp_path / "e.yaml").write_text(
        "{study: collaboration-gap, moves: machine, speakers: {a: {model: lora}}}"
    )
    code, _, err = submit(cli, "e.yaml")
    assert (code, "at least 132 GB of RAM" in err) == (2, True), err
