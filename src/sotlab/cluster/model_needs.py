"""What a model needs beside its weights, which a job would miss only after its wait."""

import os
from collections.abc import Iterator, Sequence

from sotlab.cluster.config import Cluster
from sotlab.cluster.jobs import Job
from sotlab.cluster.machines import fitted, loaded_models
from sotlab.engines import harmony
from sotlab.engines.config import ModelConfig
from sotlab.engines.files import ModelFiles
from sotlab.engines.memory import cached_files
from sotlab.engines.model import Model
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.errors import UserError


def complete_download(config: ModelConfig) -> None:
    """Fetch what a downloaded model needs from outside the hub. Raises if it could not load."""
    if not (files := cached_files(config)):
        return
    if fault := _untrusted_code(files):
        raise UserError(fault)
    if harmony.needs_vocabulary(files):
        harmony.store_vocabulary()


def model_faults(jobs: Sequence[Job], cluster: Cluster) -> list[str]:
    """Why models that have been downloaded would not start in these jobs."""
    faults = []
    for job in jobs:
        for files in _cached(loaded_models(job.stage) if job.stage else []):
            if fault := _untrusted_code(files):
                faults.append(fault)
        for files in _cached(_served(job, cluster)):
            if harmony.needs_vocabulary(files) and not _finds_vocabulary(cluster):
                faults.append(
                    f"The server of {files.config.name} needs a vocabulary from outside the hub, "
                    "and the nodes are offline. Run `sotlab download` where vLLM is installed."
                )
    return list(dict.fromkeys(faults))


def _cached(models: Sequence[Model]) -> Iterator[ModelFiles]:
    return filter(None, (cached_files(model.config) for model in models))


def _served(job: Job, cluster: Cluster) -> list[Model]:
    if job.stage and job.stage.hardware and fitted(job.stage.hardware, cluster).server_gpus:
        return loaded_models(job.stage)
    return [model for server in job.machines.servers for model in server.models]


def _finds_vocabulary(cluster: Cluster) -> bool:
    is_named = any(name in os.environ or name in cluster.setup for name in harmony.VARIABLES)
    return not cluster.offline or is_named or harmony.is_stored()


def _untrusted_code(files: ModelFiles) -> str | None:
    has_code = "auto_map" in files.read_json("tokenizer_config.json")
    if files.config.trust_remote_code or not has_code:
        return None
    try:
        load_tokenizer(files)  # Many that come with code also load without it.
    except UserError:
        return (
            f"The tokenizer of {files.config.name} is Python code from its repository. Read it, "
            "set the model's trust_remote_code to true, and run `sotlab download` again."
        )
    return None
