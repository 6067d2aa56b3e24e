"""What can be found wrong with a config's inputs before anything is loaded, or removed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sotlab.engines.files import cached_weight_bytes, locate
from sotlab.engines.interventions.intervention import listed
from sotlab.studies.interventions import ProbeConfig
from sotlab.studies.speakers import SpeakerConfig
from sotlab.studies.traces.config import ImportConfig
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig, every_problem
from sotlab.tasks.benchmarks.sources import local_files
from sotlab.tasks.graders import check_task


def check_inputs(config: BaseModel, seed: int) -> None:
    """Nothing is downloaded, so a hub's problems and a model that is not here are passed over."""
    for name, own in _sections("", config):
        if isinstance(own, BenchmarkConfig) and own.source and local_files(own.source):
            every_problem(name, own, seed)  # type: ignore[arg-type]
        elif isinstance(own, ImportConfig) and own.grader:
            check_task(own.grader)
        elif isinstance(own, SpeakerConfig):
            _check_vectors(own)


def _sections(name: str, value: Any) -> Iterator[tuple[str, BaseModel]]:
    if isinstance(value, BaseModel):
        yield name, value
        value = dict(value)
    for key, own in value.items() if isinstance(value, dict) else ():
        yield from _sections(key, own)


def _check_vectors(speaker: SpeakerConfig) -> None:
    sources = [*listed(speaker.steering, ProbeConfig), *speaker.probes]
    probes = [probe for own in sources if own.vector for probe in own.probes()]
    model = speaker.model
    if probes and not model.url and (Path(model.name).is_dir() or cached_weight_bytes(model)):
        files = locate(model)
        for probe in probes:
            probe.check_fits(files.depth, files.shape("hidden_size") or files.shape("n_embd"))
