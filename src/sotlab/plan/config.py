"""The base of every study's settings."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from sotlab.judging.config import JudgeConfig
from sotlab.runs.settings import ADDED, Role, Settings
from sotlab.tasks.benchmarks.formats import BenchmarkName
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig

ProblemsConfig = Annotated[
    dict[BenchmarkName, BenchmarkConfig], Field(min_length=1, validate_default=True)
]
"""Problems by benchmark, such as `{gsm8k: {count: 200}}` or `{own: {source: mine.jsonl}}`."""


class AuditConfig(Settings):
    """A random sample of the traces, labelled again. Findings then allow for the judge's errors."""

    judge: JudgeConfig | None = None
    """A strong judge, which labels the sample."""
    traces: int = Field(200, ge=2)
    """How many it labels. A larger sample keeps all of a smaller one."""
    labels: Path | None = None
    """Or else a file of labels for the sample that `sotlab judge sample` draws."""
    width: float | None = Field(None, gt=0)
    """Each corrected finding says how many audited traces give an interval this wide. By default,
    half as wide as its own."""

    @model_validator(mode="after")
    def _one_labeller(self) -> Self:
        if bool(self.judge) == bool(self.labels) or (self.judge and self.judge.voters):
            raise ValueError("give either one judge, which is no vote, or a file of labels")
        return self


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
    audit: Annotated[AuditConfig | None, ADDED] = None
    sweep: Annotated[dict[str, list[Any]], ADDED] = {}
    """Dotted keys, each with a list of values. Every combination is run."""
