"""All that an experiment takes from the hub, as its stages declare it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from sotlab.cluster.machines import loaded_models
from sotlab.cluster.remote_code import remote_code_fault
from sotlab.engines.config import ModelConfig
from sotlab.errors import UserError
from sotlab.plan.downloads import model_downloads
from sotlab.plan.experiment import Experiment
from sotlab.runs.folder import Run
from sotlab.runs.stages import Download, Stage


def downloads_of(experiment: Experiment) -> list[Download]:
    """What an experiment, and the earlier ones that it needs, take from the hub, each once."""
    downloads = [
        download
        for required in (*experiment.missing, experiment)
        for stage in required.stages.values()
        for download in _of_stage(stage, required.run)
    ]
    return list(
        {
            (download.kind, download.name, download.variant): download for download in downloads
        }.values()
    )


def _of_stage(stage: Stage, run: Run) -> Iterator[Download]:
    for model in loaded_models(stage):
        for download in model_downloads("model", model.config, run):
            yield replace(download, fetch=partial(_fetch_checked, download, model.config))
    yield from stage.downloads


def _fetch_checked(download: Download, config: ModelConfig) -> None:
    download.fetch()
    if fault := remote_code_fault(config):
        raise UserError(fault)
