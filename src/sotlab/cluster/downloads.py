"""All that an experiment takes from the hub, as its stages declare it."""

from collections.abc import Iterator

from sotlab.cluster.machines import is_called_by_url, is_loopback
from sotlab.engines.model import Model
from sotlab.plan.downloads import model_downloads
from sotlab.plan.experiment import Experiment
from sotlab.runs.folder import Run
from sotlab.runs.stages import Download, Stage


def downloads_of(experiment: Experiment) -> list[Download]:
    """Also those of the earlier experiments that it needs. Local files are not among them."""
    found = [
        download
        for own in (*experiment.missing, experiment)
        for stage in own.stages.values()
        for download in _of_stage(stage, own.run)
    ]
    return list({(own.kind, own.name, own.variant): own for own in found}.values())


def _of_stage(stage: Stage, run: Run) -> Iterator[Download]:
    for model in (own for own in stage.models if isinstance(own, Model)):
        if not is_called_by_url(model, stage) or is_loopback(model.config.url or ""):
            yield from model_downloads("model", model.config, run)
    yield from stage.downloads
