"""Models that would not start in a job, since their code has not been trusted."""

from collections.abc import Sequence

from sotlab.cluster.jobs import Job
from sotlab.cluster.machines import loaded_models
from sotlab.engines.config import ModelConfig
from sotlab.engines.memory import cached_files
from sotlab.engines.tokenizer import load_tokenizer
from sotlab.errors import UserError


def remote_code_faults(jobs: Sequence[Job]) -> list[str]:
    """Why any of the jobs' models would not load, with each cause once."""
    models = [model for job in jobs if job.stage for model in loaded_models(job.stage)]
    faults = (remote_code_fault(model.config) for model in dict.fromkeys(models))
    return list(dict.fromkeys(filter(None, faults)))


def remote_code_fault(config: ModelConfig) -> str | None:
    """Why a model that has been downloaded cannot load without `trust_remote_code`."""
    if config.trust_remote_code or not (files := cached_files(config)):
        return None
    if "auto_map" not in files.read_json("tokenizer_config.json"):
        return None
    try:
        load_tokenizer(files)  # Many that come with code also load without it.
    except UserError:
        return (
            f"The tokenizer of {config.name} is Python code from its repository. Read it, set the "
            "model's trust_remote_code to true, and run `sotlab download` again."
        )
    return None
