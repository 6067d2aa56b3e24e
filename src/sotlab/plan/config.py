"""The base of every study's settings."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from sotlab.runs.settings import ADDED, Role, Settings
from sotlab.tasks.benchmarks.formats import BenchmarkName
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig

ProblemsConfig = Annotated[
    dict[BenchmarkName, BenchmarkConfig], Field(min_length=1, validate_default=True)
]
"""Problems by benchmark, such as `{gsm8k: {count: 200}}` or `{own: {source: mine.jsonl}}`."""


class StudyConfig(Settings):
    """The settings that every study has. A study's own `Config` adds to them."""

    study: Annotated[str, Role.FIXED]
    """A built-in study's name, or your own as `file.py`."""
    seed: Annotated[int, Role.FIXED] = 0
    """Every random choice in the run follows from it."""
    smoke: Annotated[bool, Role.FIXED] = False
    """Set by `--smoke`. Marks the report as a test of the machinery."""
    think_marks: Annotated[tuple[tuple[str, str], ...], ADDED] = ()
    """Pairs of marks that open and close reasoning, beside the known ones."""
    checkpoints: Annotated[Path, Role.EXECUTION] = Path("checkpoints")
    """Where SAEs and policies are stored, and looked for."""
    needs: Annotated[dict[str, dict[str, Any]], Role.EXECUTION] = {}
    """Earlier runs that this one reads, by folder. Each has the experiment that builds it if it
    is missing, such as `{from: small.yaml}`."""
    published: Annotated[dict[str, float], ADDED] = {}
    """Published figures, by the name of the finding that they stand beside."""
    metrics: Annotated[dict[str, str], ADDED] = {}
    """Your own numbers for each reply, by name, each as `file.py:function`."""
    sweep: Annotated[dict[str, list[Any]], ADDED] = {}
    """Dotted keys, each with a list of values. Every combination is run."""
