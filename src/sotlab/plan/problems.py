"""A study's problems, from benchmarks and files."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from sotlab.errors import UserError, suggest
from sotlab.plan.core import PlanCore
from sotlab.plan.downloads import problem_downloads
from sotlab.plan.tables import Items
from sotlab.runs.inputs import input_digests
from sotlab.tasks.benchmarks.formats import FORMATS, BenchmarkName
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.tasks.benchmarks.sampling import (
    BenchmarkConfig,
    load_problems,
    most_problems,
)
from sotlab.tasks.benchmarks.sources import local_files


def sample(
    plan: PlanCore, configs: Mapping[BenchmarkName, BenchmarkConfig | Mapping[str, Any]]
) -> Items:
    """A seeded sample of each benchmark, loaded when a stage needs it."""
    checked = {name: BenchmarkConfig.model_validate(config) for name, config in configs.items()}
    for name in checked:
        if name not in FORMATS:
            raise UserError(f"There is no benchmark {name!r}. {suggest(name, FORMATS)}")

    @cache
    def load() -> list[Problem]:
        return [problem for pair in checked.items() for problem in load_problems(*pair, plan.seed)]

    def identity() -> Any:
        files = [
            file
            for config in checked.values()
            if config.source
            for file in local_files(config.source)
        ]
        settings = {
            name: config.model_dump(exclude_defaults=True) for name, config in checked.items()
        }
        return [settings, input_digests([], files), plan.seed]

    return Items(load, most_problems(checked), tuple(problem_downloads(checked)), identity)
