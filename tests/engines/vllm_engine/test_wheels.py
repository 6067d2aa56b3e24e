"""What sotlab needs of vLLM's insides, held against the source in the wheels that GPUs install.

The other tests run a CPU build, which takes other branches. Nothing here imports vLLM.
"""

import ast
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from zipfile import ZipFile

import pytest

import sotlab
from sotlab import ModelConfig
from sotlab.engines.config import _HARMLESS, _RESERVED
from sotlab.engines.files import locate
from sotlab.engines.vllm_engine.arguments import check_steerable
from sotlab.errors import UserError

pytestmark = pytest.mark.system

SOURCE = Path(sotlab.__file__).parent
V1, V2 = "v1.worker.gpu_model_runner", "v1.worker.gpu.model_runner"
WORKER, SCHEDULED = "v1.worker.gpu_worker", "v1.core.sched.output"
MEMBERS = {
    (WORKER, "Worker"): "use_v2_model_runner model_runner init_device load_model",
    (V2, "GPUModelRunner"): "get_model model_memory_usage",
    ("v1.worker.worker_base", "WorkerBase"): "is_driver_worker",
    ("forward_context", "ForwardContext"): "skip_compiled",
    ("config.vllm", "VllmConfig"): "kernel_config",
    ("config.model", "ModelConfig"): "hf_text_config uses_mrope enforce_eager get_vocab_size",
    (V1, "GPUModelRunner"): "get_model input_batch input_ids discard_request_mask sample_tokens",
    ("v1.worker.gpu.input_batch", "InputBatch"): (
        "req_ids input_ids num_computed_tokens_np num_scheduled_tokens"
    ),
    ("v1.worker.gpu.cudagraph_utils", "BatchExecutionDescriptor"): "cg_mode",
    (SCHEDULED, "SchedulerOutput"): "scheduled_new_reqs finished_req_ids preempted_req_ids",
    (SCHEDULED, "NewRequestData"): "req_id prompt_token_ids prefill_token_ids sampling_params",
    (SCHEDULED, "GrammarOutput"): "grammar_bitmask",
    ("v1.engine.async_llm", "AsyncLLM"): (
        "from_vllm_config generate collective_rpc get_tokenizer errored shutdown"
    ),
    ("config.parallel", "ParallelConfig"): (
        "pipeline_parallel_size prefill_context_parallel_size use_ubatching "
        "use_sequence_parallel_moe"
    ),
    ("sampling_params", "SamplingParams"): (
        "extra_args structured_outputs output_kind skip_clone detokenize stop_token_ids "
        "skip_reading_prefix_cache"
    ),
    ("engine.arg_utils", "EngineArgs"): " ".join(
        [_HARMLESS, *_RESERVED, "worker_cls additional_config structured_outputs_config"]
    ),
}
FIRST_PARAMETERS = {
    (V2, "GPUModelRunner", "prepare_inputs"): "scheduler_output batch_req_state batch_desc",
    (V1, "GPUModelRunner", "_prepare_inputs"): "scheduler_output num_scheduled_tokens",
    (WORKER, "Worker", "execute_model"): "scheduler_output",
    (WORKER, "Worker", "sample_tokens"): "grammar_output",
}


class Wheel:
    def __init__(self, version, folder):
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        wanted = ["--only-binary=:all:", "--platform=manylinux_2_28_x86_64", f"vllm=={version}"]
        subprocess.run([*download, "--dest", folder, *wanted], check=True)
        [path] = folder.glob("*.whl")
        with ZipFile(path) as files:
            self.texts = {n: files.read(n) for n in files.namelist() if n.endswith(".py")}
        path.unlink()

    def text(self, module):
        stem = f"vllm.{module}".rstrip(".").replace(".", "/")
        return (self.texts.get(f"{stem}.py") or self.texts.get(f"{stem}/__init__.py", b"")).decode()

    def find(self, module, *path):
        """A class, or a method of one. An empty module if there is none."""
        node = parsed(self.text(module))
        for name in path:
            found = (own for own in node.body if getattr(own, "name", None) == name)
            node = next(found, parsed(""))
        return node

    def offers(self, module, name):
        is_submodule = bool(self.text(f"{module}.{name}".lstrip(".")))
        return is_submodule or bool(re.search(rf"\b{name}\b", self.text(module)))


parsed = cache(ast.parse)


def members(owner):
    declared = {getattr(own, "name", None) for own in owner.body}
    declared |= {own.target.id for own in owner.body if isinstance(own, ast.AnnAssign)}
    attributes = (own for own in ast.walk(owner) if isinstance(own, ast.Attribute))
    return declared | {own.attr for own in attributes if ast.unparse(own.value) == "self"}


def takes(function, names):
    given = [own.arg for own in function.args.args[1:]] if hasattr(function, "args") else []
    return given[: len(names.split())] == names.split()


def missing(wheel):
    """Each thing that sotlab uses and the wheel lacks."""
    sources = [path.read_text() for path in SOURCE.rglob("*.py")]
    for node in (own for text in sources for own in ast.walk(parsed(text))):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "vllm":
            module = node.module.removeprefix("vllm").lstrip(".")
            yield from (
                f"{module}:{a.name}" for a in node.names if not wheel.offers(module, a.name)
            )
    for variable in set(re.findall(r'"(VLLM_\w+)"', "".join(sources))):
        if not wheel.offers("envs", variable):
            yield variable
    for (module, owner), names in MEMBERS.items():
        lacking = set(names.split()) - members(wheel.find(module, owner))
        yield from (f"{owner}.{name}" for name in lacking)
    for (module, owner, method), names in FIRST_PARAMETERS.items():
        if not takes(wheel.find(module, owner, method), names):
            yield f"{owner}.{method}"


OF_V1 = "_prepare_inputs discard_request_mask get_model input_batch input_ids sample_tokens"
ALLOWED_FOR = {
    "0.32.0": {"entrypoints.common.cli_args:make_arg_parser"},
    "0.36.0": {
        *(f"GPUModelRunner.{name}" for name in OF_V1.split()),
        "Worker.use_v2_model_runner",
        "EngineArgs.disable_cascade_attn",
        "entrypoints.launchers.cli_args:make_arg_parser",
    },
}


@pytest.mark.parametrize("version", ALLOWED_FOR)
def test_the_oldest_and_newest_wheels_lack_only_what_sotlab_does_without(tmp_path, tiny, version):
    assert set(missing(Wheel(version, tmp_path))) == ALLOWED_FOR[version]
    check_steerable(locate(ModelConfig(name=tiny())), [0], version)


def test_a_later_version_is_refused_for_steering(tiny):
    with pytest.raises(UserError, match=r"0\.37\.0 is installed"):
        check_steerable(locate(ModelConfig(name=tiny())), [0], "0.37.0")
