"""Whether the jobs' Python could use their GPUs, or would crawl on transformers or the CPU."""

import json
import subprocess
import sys
from collections.abc import Sequence

from sotlab.cluster.config import Cluster
from sotlab.cluster.jobs import Job
from sotlab.cluster.machines import is_called_by_url
from sotlab.engines.model import Model
from sotlab.engines.vllm_engine.arguments import INSTALL_TESTED
from sotlab.runs.stages import PerItem, Stage
from sotlab.training.config import RlConfig

# Without importing torch, which is slow on a login node.
_SURVEY = """
import importlib.util as u, json, pathlib, runpy
torch = u.find_spec("torch")
build = runpy.run_path(pathlib.Path(torch.origin).with_name("version.py")) if torch else {}
print(json.dumps([bool(build.get("cuda") or build.get("hip")), bool(u.find_spec("vllm"))]))
"""
_WAY_OUT = "If the nodes have other software than this machine, set check_software: false."


def software_faults(jobs: Sequence[Job], cluster: Cluster) -> list[str]:
    """What is wrong with the jobs' Python, for the stages that would hold GPUs."""
    stages = [job.stage for job in jobs if job.stage and job.machines.gpus]
    on_torch = [stage for stage in stages if uses_torch(stage, cluster)]
    if not (cluster.check_software and on_torch):
        return []
    python = cluster.python or sys.executable
    try:
        has_cuda, has_vllm = survey(python)
    except (OSError, ValueError, subprocess.CalledProcessError):
        return [f"{python} does not run here, so its packages are unknown. {_WAY_OUT}"]
    faults = []
    if not has_cuda:
        faults.append(
            f"The torch of {python} is a CPU build, so the stage {on_torch[0].name} would hold "
            f"GPUs and run on the CPU. Install a CUDA build. {_WAY_OUT}"
        )
    if not has_vllm and (stage := next(filter(_wants_vllm, on_torch), None)):
        faults.append(
            f"{python} has no vLLM, so the stage {stage.name} would fall back to transformers or "
            f"fail. Run: {INSTALL_TESTED}. Or ask for transformers, in engine.kind and "
            "hardware.rollouts."
        )
    return faults


def survey(python: str) -> tuple[bool, bool]:
    """Whether an interpreter's torch was built for a GPU, and whether it has vLLM."""
    done = subprocess.run([python, "-c", _SURVEY], capture_output=True, check=True)
    has_cuda, has_vllm = json.loads(done.stdout)
    return has_cuda, has_vllm


def _local_models(stage: Stage) -> list[Model]:
    return [model for model in stage.models if isinstance(model, Model) and not model.config.script]


def uses_torch(stage: Stage | None, cluster: Cluster) -> bool:
    """Whether a stage runs torch in the jobs' Python. A server with its own command brings its
    own."""
    if stage is None:
        return False
    models = _local_models(stage)
    if cluster.servers.command:
        models = [model for model in models if not is_called_by_url(model, stage)]
    return bool(stage.hardware or models)


def _wants_vllm(stage: Stage) -> bool:
    if stage.hardware:
        partners = [model.config for model in stage.partners if isinstance(model, Model)]
        if any(config.engine.kind == "vllm" for config in partners):
            return True
        return isinstance(stage.training, RlConfig) and stage.hardware.rollouts != "transformers"
    makes_calls = isinstance(stage.work, PerItem) and not stage.reads_weights
    configs = [model.config for model in _local_models(stage)]
    return makes_calls and any(
        config.engine.kind != "transformers" and config.dtype != "int8" for config in configs
    )
