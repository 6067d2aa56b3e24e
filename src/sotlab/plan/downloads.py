"""What models and problems take from the hub."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from sotlab.engines import hub
from sotlab.engines.config import ModelConfig
from sotlab.engines.files import base_model, locate
from sotlab.errors import UserError
from sotlab.runs.folder import Run
from sotlab.runs.stages import Download
from sotlab.tasks.benchmarks.formats import FORMATS, BenchmarkName
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig, every_problem


def model_downloads(kind: str, config: ModelConfig, run: Run) -> list[Download]:
    """The model, if it is on the hub. A path is left out, since an earlier stage may make it."""
    config = base_model(config)
    if config.script or not hub.is_hub_id(config.name):
        return []
    name, pinned = f"{config.name}@{config.revision}" if config.revision else config.name, None
    with suppress(UserError):  # There is no run yet.
        pinned = run.pinned_model(name)
    variant = f"{pinned} {config.trust_remote_code}"
    about = partial(hub.size_text, config.name, config.revision)
    return [Download(kind, name, lambda: locate(config, pinned).with_weights(), variant, about)]


def problem_downloads(configs: Mapping[BenchmarkName, BenchmarkConfig]) -> list[Download]:
    """The data sets of those benchmarks that are not in local files."""
    return [
        Download(
            "dataset", source, partial(every_problem, name, config, 0), config.model_dump_json()
        )
        for name, config in configs.items()
        if (source := config.source or FORMATS[name].hub) and not Path(source).exists()
    ]
