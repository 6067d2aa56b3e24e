"""What can be found wrong with a config's inputs before anything is loaded."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sotlab.engines.config import ModelConfig
from sotlab.engines.files import ModelFiles, locate
from sotlab.engines.interventions.intervention import listed
from sotlab.engines.memory import files_at_hand
from sotlab.plan.directions import ProbeConfig
from sotlab.plan.speakers import SpeakerConfig
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig, every_problem
from sotlab.tasks.benchmarks.sources import local_files


def check_problem_files(config: BaseModel, seed: int) -> None:
    """Read the problems that are in local files. A hub's are passed over."""
    for name, section in _sections("", config):
        if isinstance(section, BenchmarkConfig) and section.source and local_files(section.source):
            every_problem(name, section, seed)  # type: ignore[arg-type]


def check_vectors(config: BaseModel) -> None:
    """Check that vectors fit any model that is here."""
    for _, section in _sections("", config):
        if isinstance(section, SpeakerConfig):
            _check_vectors(section)


def _sections(name: str, value: Any) -> Iterator[tuple[str, BaseModel]]:
    """Every section of a config, however deep, with its key."""
    if isinstance(value, BaseModel):
        yield name, value
        value = dict(value)
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _sections(key, child)


def _check_vectors(speaker: SpeakerConfig) -> None:
    sources = [*listed(speaker.steering, ProbeConfig), *speaker.probes]
    probes = [
        probe for source in sources if source.vector for probe in source.probes(speaker.model)
    ]
    if probes and (files := files_if_here(speaker.model)):
        for probe in probes:
            probe.check_fits(files.depth, files.width)


def files_if_here(model: ModelConfig) -> ModelFiles | None:
    """The model's files, or None if its weights would need a download."""
    if model.url or model.script:
        return None
    return locate(model) if Path(model.name).is_dir() else files_at_hand(model)
