"""Whether each job's models and trainers fit the cluster's GPUs, before anything is queued."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sotlab.cluster.jobs import Job
from sotlab.cluster.machines import is_called_by_url, is_loopback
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
from sotlab.errors import UserError
from sotlab.runs.stages import Stage
from sotlab.training.config import Hardware, RlConfig, SftConfig

_LEARNING_BYTES = 16  # A float32 weight, its gradient, and Adam's two moments.
_FROZEN_BYTES = 2
_ACTIVATIONS = 1.1
_TRAINING_CONTEXT = 1024  # Allowed for a rollout's prompt.


@dataclass(frozen=True)
class Fit:
    model: str
    use: str
    verdict: str


def check_fit(jobs: Sequence[Job]) -> list[Fit]:
    """A verdict on each use of a model. Raises if any is known not to fit."""
    fits, problems = [], []
    for job in jobs:
        if not (job.stage and job.machines.gpus):
            continue
        for model in _loaded(job.stage):
            use = "trained" if job.stage.hardware else "run"
            try:
                fits.append(
                    Fit(model.name, use, _verdict(model, job.stage, job.resources.gpu_bytes))
                )
            except UserError as error:
                problems.append(str(error))
    if problems:
        raise UserError(
            "\n".join(["It does not fit the cluster's GPUs.", *dict.fromkeys(problems)])
        )
    return list(dict.fromkeys(fits))


def _loaded(stage: Stage) -> Iterator[Model]:
    for model in stage.models:
        if not isinstance(model, Model) or model.config.script or model.config.dtype == "int8":
            continue
        if not is_called_by_url(model, stage) or is_loopback(model.config.url or ""):
            yield model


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
