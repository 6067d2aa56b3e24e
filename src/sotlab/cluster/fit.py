"""Whether each job's models and trainers fit the GPUs and RAM, before anything is queued.

The estimates are lower bounds. A model on vLLM takes its weights and one request's KV cache, or 1.2
times its weights if that is more. Colocated rollouts take `hardware.gpu_memory` beside the trainer,
whose own needs are in `training/memory.py`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sotlab.cluster.config import Cluster
from sotlab.cluster.jobs import Job
from sotlab.cluster.machines import fitted, is_called_by_url, loaded_models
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
from sotlab.training.config import Hardware, Lora, RlConfig, SftConfig
from sotlab.training.memory import least_pass_bytes, ram_bytes

_LEARNING_BYTES = 16  # A float32 weight, its gradient, and Adam's two moments.
_FROZEN_BYTES = 2
_FLOAT32_BYTES = 4
_SFT_ACTIVATIONS = 1.1
_TRAINING_CONTEXT = 1024  # Allowed for a rollout's prompt.
_LEAST_CACHE_BYTES = 2**30  # With less, vLLM would sample only a few rollouts at a time.


@dataclass(frozen=True)
class Fit:
    """The verdict on one use of a model."""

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
            is_trained = job.stage.hardware and model not in job.stage.partners
            use = "trained" if is_trained else "run"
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
    ram = {model: _ram_needed(model, job, stage, cluster) for model in loaded_models(stage)}
    of_partners = sum(ram.pop(model) for model in list(ram) if model in stage.partners)
    # A stage of calls holds its models together. Any other takes one after another.
    is_together = isinstance(stage.work, PerItem)
    needed = of_partners + (sum(ram.values()) if is_together else max(ram.values(), default=0))
    if needed <= memory * shares:
        return None
    enough = math.ceil(HEADROOM * needed / shares / 2**30)
    return (
        f"The stage {stage.name} needs at least {needed / 1e9:.0f} GB of RAM on a node, and its "
        f"job asks for {memory * shares / 1e9:.0f}. In the cluster file, set "
        f"`stages: {{{stage.name}: {{memory: {enough}G}}}}`."
    )


def _ram_needed(model: Model, job: Job, stage: Stage, cluster: Cluster) -> float:
    """The bytes of RAM for one model. One that only runs on a GPU is loaded straight onto it."""
    if not (files := files_at_hand(model.config)):
        return 0
    copies = 1
    if stage.training and stage.hardware:
        hardware = fitted(stage.hardware, cluster)
        if not is_called_by_url(model, stage):
            copies = hardware.processes // hardware.machines
        if model not in stage.partners:
            if job.machines.gpus:
                return ram_bytes(files, stage.training, hardware)
            per_weight = _LEARNING_BYTES if _weights_learn(stage.training) else _FLOAT32_BYTES
            return copies * per_weight * parameters(files)
    merging = _FLOAT32_BYTES * parameters(files) if adapter_of(model.config) else 0
    running = HEADROOM * weight_bytes(files, on_gpu=False) if _is_on_cpu(model, job) else 0
    return max(merging, copies * running)


def _verdict(model: Model, stage: Stage, gpu_bytes: int | None) -> str:
    if gpu_bytes is None:
        return "unknown: the cluster file has no gpu_memory"
    if not (files := files_at_hand(model.config)):
        return "unknown until its weights are here"
    if model.config.variant:
        return "unknown, since it has a variant"
    if stage.hardware and model not in stage.partners:
        if not stage.training:
            return "unknown, since its stage does not say how it trains"
        return _Trainer(files, stage, gpu_bytes).verdict()
    if not (stage.reads_weights or model.config.engine.kind == "transformers"):
        return _fits(vllm_bytes(files), check_vllm_share(files, gpu_bytes))
    if (needed := HEADROOM * weight_bytes(files, on_gpu=True)) > gpu_bytes:
        fix = f"The stage {stage.name} reads its weights on one GPU."
        raise _too_large(model.name, needed, stage, gpu_bytes, fix)
    return _fits(needed, gpu_bytes)


def _fits(needed: float, available: float) -> str:
    return f"fits: {needed / 1e9:.3g} of {available / 1e9:.3g} GB"


def _too_large(name: str, needed: float, stage: Stage, gpu_bytes: int, fix: str) -> UserError:
    return UserError(
        f"{name} needs about {needed / 1e9:.0f} GB on each GPU in the stage {stage.name}, which "
        f"has {gpu_bytes / 1e9:.0f}. {fix}"
    )


def _weights_learn(training: RlConfig | SftConfig) -> bool:
    """Whether all the weights learn, and not only an adapter or vectors."""
    return not (training.lora or (isinstance(training, RlConfig) and training.vectors))


@dataclass(frozen=True)
class _Trainer:
    """What one training process holds on its GPU."""

    files: ModelFiles
    stage: Stage
    gpu_bytes: int

    def verdict(self) -> str:
        """How much of the GPU it takes. If it does not fit, the error says which settings would."""
        name, training, hardware = self.files.config.name, self.stage.training, self.stage.hardware
        share = self._sampler_share(training, hardware)
        if share and share < (sampler := self._sampler_bytes(training)):
            raise UserError(
                f"Rollouts of {name} need {sampler / 1e9:.0f} GB with their KV cache, and "
                f"hardware.gpu_memory gives vLLM {share / 1e9:.0f}. Raise it, or use a rollout "
                "server."
            )
        needed = self._trainer_bytes(training, hardware) + share
        if needed <= self.gpu_bytes:
            return _fits(needed, self.gpu_bytes)
        fix = "Raise hardware.processes, with hardware.fsdp."
        if remedies := self._remedies():
            fix = (
                f"It fits with {', or with '.join(remedies)}. Or use more GPUs, with hardware.fsdp."
            )
        if self._partner_bytes:
            fix += f" Frozen models take {self._partner_bytes / 1e9:.0f} GB of it."
        raise _too_large(name, needed, self.stage, self.gpu_bytes, fix)

    def _remedies(self) -> list[str]:
        """Overrides with which it fits the same GPUs. The first changes the least."""
        training, hardware = self.stage.training, self.stage.hardware
        key = "rl" if isinstance(training, RlConfig) else "priming"
        variants = {"": training}
        if _weights_learn(training):
            if isinstance(training, RlConfig) and training.kl:
                variants["rl.kl=0"] = training.model_copy(update={"kl": 0})
            variants[f"{key}.lora={{}}"] = training.model_copy(update={"lora": Lora()})
        remedies = []
        for override, variant in variants.items():
            room = self.gpu_bytes - self._trainer_bytes(variant, hardware)
            overrides = [override] if override else []
            if (share := self._sampler_share(variant, hardware)) and share > room:
                # vLLM gets what is left, in whole hundredths of the GPU.
                fraction = math.floor(100 * room / self.gpu_bytes) / 100
                if fraction * self.gpu_bytes < self._sampler_bytes(variant) + _LEAST_CACHE_BYTES:
                    continue
                overrides.append(f"hardware.gpu_memory={fraction:g}")
            if room > 0:
                remedies.append(f"`{' '.join(overrides)}`")
        return remedies

    def _trainer_bytes(self, training: RlConfig | SftConfig, hardware: Hardware) -> float:
        """All but a colocated vLLM: weights, optimiser, reference, one pass, and any partners."""
        weights, shards = parameters(self.files), hardware.processes if hardware.fsdp else 1
        per_weight = _LEARNING_BYTES if _weights_learn(training) else _FROZEN_BYTES
        if not isinstance(training, RlConfig):
            return _SFT_ACTIVATIONS * per_weight * weights / shards
        if _weights_learn(training) and training.kl:
            per_weight += _FROZEN_BYTES  # The reference. An adapter or vectors are switched off.
        if _weights_learn(training) and not hardware.fsdp:
            per_weight += _FROZEN_BYTES  # Autocast's copy. FSDP holds one layer's at a time.
        # A pass keeps more activations where there is room, so only its least must fit.
        one_pass = least_pass_bytes(self.files, training.max_tokens + _TRAINING_CONTEXT)
        return per_weight * weights / shards + one_pass + self._partner_bytes

    @property
    def _partner_bytes(self) -> float:
        """The frozen models that each training process loads onto its GPU."""
        total = 0.0
        for model in loaded_models(self.stage):
            config = model.config
            if model not in self.stage.partners or config.url or is_kept_off_gpus(config):
                continue
            if config.engine.kind != "transformers":
                total += config.engine.gpu_memory * self.gpu_bytes
            elif files := files_at_hand(config):
                total += HEADROOM * weight_bytes(files, on_gpu=True)
        return total

    def _sampler_share(self, training: RlConfig | SftConfig, hardware: Hardware) -> float:
        """The bytes that a colocated vLLM is given. 0 where there is none."""
        is_colocated = isinstance(training, RlConfig) and hardware.rollouts in ("auto", "vllm")
        return hardware.gpu_memory * self.gpu_bytes if is_colocated else 0

    def _sampler_bytes(self, rl: RlConfig) -> float:
        """The least that vLLM needs: the weights, and the KV cache of one rollout."""
        config = self.files.config
        if not rl.protocol:  # A protocol's prompts may fill the model's whole context.
            context = {"max_context": rl.max_tokens + _TRAINING_CONTEXT}
            config = config.model_copy(update={"engine": config.engine.model_copy(update=context)})
        cache = kv_cache_bytes(replace(self.files, config=config))
        return _FROZEN_BYTES * parameters(self.files) + cache
