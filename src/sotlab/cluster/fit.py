"""Whether each job's models and trainers fit the GPUs and RAM, before anything is queued."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sotlab.cluster.config import Cluster
from sotlab.cluster.jobs import Job
from sotlab.cluster.machines import fitted, loaded_models
from sotlab.engines.adapters import adapter_of
from sotlab.engines.files import ModelFiles
from sotlab.engines.memory import (
    HEADROOM,
    check_vllm_share,
    files_at_hand,
    kv_cache_bytes,
    parameters,
    vllm_bytes,
    weight_bytes,
)
from sotlab.engines.model import Model
from sotlab.engines.sharing import is_kept_off_gpus
from sotlab.errors import UserError
from sotlab.runs.stages import PerItem, Stage
from sotlab.training.config import Hardware, RlConfig, SftConfig
from sotlab.training.memory import ram_bytes

_LEARNING_BYTES = 16  # A float32 weight, its gradient, and Adam's two moments.
_FROZEN_BYTES = 2
_FLOAT32_BYTES = 4
_ACTIVATIONS = 1.1
_TRAINING_CONTEXT = 1024  # Allowed for a rollout's prompt.


@dataclass(frozen=True)
class Fit:
    model: str
    use: str
    verdict: str


def check_fit(jobs: Sequence[Job], cluster: Cluster) -> list[Fit]:
    """A verdict on each use of a model. Raises if any is known not to fit."""
    fits, problems = [], []
    for job in jobs:
        if not (job.stage and job.loads_models):
            continue
        if shortage := _ram_shortage(job, job.stage, cluster):
            problems.append(shortage)
        for model in loaded_models(job.stage):
            if _is_on_cpu(model, job):
                continue
            use = "trained" if job.stage.hardware else "run"
            try:
                fits.append(
                    Fit(model.name, use, _verdict(model, job.stage, job.resources.gpu_bytes))
                )
            except UserError as error:
                problems.append(str(error))
    if problems:
        raise UserError("\n".join(["It does not fit the cluster.", *dict.fromkeys(problems)]))
    return list(dict.fromkeys(fits))


def _is_on_cpu(model: Model, job: Job) -> bool:
    return not job.machines.gpus or is_kept_off_gpus(model.config)


def _ram_shortage(job: Job, stage: Stage, cluster: Cluster) -> str | None:
    if (memory := job.resources.memory_bytes) is None:
        return None
    shares = max(1, job.machines.gpus)
    each = [_ram_needed(model, job, stage, cluster) for model in loaded_models(stage)]
    # A stage of calls holds its models together. Any other takes one after another.
    needed = sum(each) if isinstance(stage.work, PerItem) else max(each, default=0)
    if needed <= memory * shares:
        return None
    enough = math.ceil(HEADROOM * needed / shares / 2**30)
    return (
        f"The stage {stage.name} needs at least {needed / 1e9:.0f} GB of RAM on a node, and its "
        f"job asks for {memory * shares / 1e9:.0f}. In the cluster file, set "
        f"`stages: {{{stage.name}: {{memory: {enough}G}}}}`."
    )


def _ram_needed(model: Model, job: Job, stage: Stage, cluster: Cluster) -> float:
    """In bytes. A model that only runs on a GPU is loaded straight onto it."""
    if not (files := files_at_hand(model.config)):
        return 0
    if stage.training and stage.hardware:
        hardware = fitted(stage.hardware, cluster)
        if job.machines.gpus:
            return ram_bytes(files, stage.training, hardware)
        each = _FLOAT32_BYTES if stage.training.lora else _LEARNING_BYTES
        return each * parameters(files) * hardware.processes / hardware.machines
    merging = _FLOAT32_BYTES * parameters(files) if adapter_of(model.config) else 0
    running = HEADROOM * weight_bytes(files, on_gpu=False) if _is_on_cpu(model, job) else 0
    return max(merging, running)


def _verdict(model: Model, stage: Stage, gpu_bytes: int | None) -> str:
    if gpu_bytes is None:
        return "unknown: the cluster file has no gpu_memory"
    if not (files := files_at_hand(model.config)):
        return "unknown until its weights are here"
    if model.config.variant:
        return "unknown, since it has a variant"
    if stage.hardware and not stage.training:
        return "unknown, since its stage does not say how it trains"
    if stage.training:
        needed, given = _training_bytes(files, stage.training, stage.hardware, gpu_bytes), gpu_bytes
        fix = "Raise hardware.processes with hardware.fsdp, or train an adapter with `lora: {}`."
    elif stage.reads_weights or model.config.engine.kind == "transformers":
        needed, given = HEADROOM * weight_bytes(files, on_gpu=True), gpu_bytes
        fix = f"The stage {stage.name} reads its weights on one GPU."
    else:
        return _fits(vllm_bytes(files), check_vllm_share(files, gpu_bytes))
    if needed > given:
        raise UserError(
            f"{model.name} needs about {needed / 1e9:.0f} GB on each GPU in the stage "
            f"{stage.name}, which has {given / 1e9:.0f}. {fix}"
        )
    return _fits(needed, given)


def _fits(needed: float, given: float) -> str:
    return f"fits: {needed / 1e9:.3g} of {given / 1e9:.3g} GB"


def _training_bytes(
    files: ModelFiles, training: RlConfig | SftConfig, hardware: Hardware, gpu_bytes: int
) -> float:
    """On each GPU: the trainer's share of the model and its reference, and a colocated vLLM."""
    each = _FROZEN_BYTES if training.lora else _LEARNING_BYTES
    if isinstance(training, RlConfig) and training.kl and not training.lora:
        each += _FROZEN_BYTES
    trainer = _ACTIVATIONS * each * parameters(files) / (hardware.processes if hardware.fsdp else 1)
    if not isinstance(training, RlConfig) or hardware.rollouts not in ("auto", "vllm"):
        return trainer
    context = {"max_context": training.max_tokens + _TRAINING_CONTEXT}
    engine = files.config.engine.model_copy(update=context)
    cache = kv_cache_bytes(
        replace(files, config=files.config.model_copy(update={"engine": engine}))
    )
    share, sampler = hardware.gpu_memory * gpu_bytes, _FROZEN_BYTES * parameters(files) + cache
    if sampler > share:
        raise UserError(
            f"Rollouts of {files.config.name} need {sampler / 1e9:.0f} GB with their KV cache, and "
            f"hardware.gpu_memory gives vLLM {share / 1e9:.0f}. Raise it, or use a rollout server."
        )
    return trainer + share
