"""The base of every study's settings."""

import inspect
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from sotlab.judging.config import JudgeConfig
from sotlab.plan.directions import ProbeMetricConfig
from sotlab.runs.settings import Role, Settings
from sotlab.tasks.benchmarks.formats import BenchmarkName
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig

ProblemsConfig = Annotated[
    dict[BenchmarkName, BenchmarkConfig], Field(min_length=1, validate_default=True)
]
"""Problems by benchmark, such as `{gsm8k: {count: 200}}` or `{own: {source: mine.jsonl}}`."""


def _function_or_probe(source: Any) -> Any:
    """Choose by its type, so that a mistake in a probe is reported under its key alone."""
    return source if isinstance(source, str) else ProbeMetricConfig.model_validate(source)


MetricSource = Annotated[ProbeMetricConfig | str, BeforeValidator(_function_or_probe)]


class AuditConfig(Settings):
    """A random sample of the traces, labelled again. Findings then allow for the judge's errors."""

    judge: JudgeConfig | None = None
    """A strong judge that relabels a random sample of the traces."""
    traces: int = Field(200, ge=2)
    """The number of traces in that sample. A larger sample contains all of a smaller one."""
    labels: Path | None = None
    """In place of `audit.judge`, a file of labels for the sample that `sotlab judge sample`
    draws."""
    width: float | None = Field(None, gt=0)
    """Each corrected finding says how many audited traces would give an interval this wide, by
    default half its present width."""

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
    """The seed of every random choice."""
    smoke: Annotated[bool, Role.FIXED] = False
    """Mark the report as a test of the machinery. `--smoke` sets this."""
    think_marks: tuple[tuple[str, str], ...] = ()
    """Further pairs of marks that open and close reasoning, beside known ones such as `<think>`."""
    checkpoints: Annotated[Path, Role.EXECUTION] = Path("checkpoints")
    """The folder in which SAEs, scans and trained models are stored and looked for."""
    needs: Annotated[dict[str, dict[str, Any]], Role.EXECUTION] = {}
    """Earlier runs that this one reads. Each run folder maps to the experiment that builds it if it
    is missing, such as `{from: small.yaml}`."""
    question: Annotated[str, Role.EXECUTION] = ""
    """The question that the experiment asks, which is the report's title. By default it is the
    study's."""
    outcomes: tuple[str, ...] = ()
    """The outcomes whose findings are planned and come first: a metric, `accuracy`, `tokens`, a
    judge's label or another of the study's. With a `question`, the default is the `metrics`."""
    arm_names: Annotated[dict[str, str], Role.EXECUTION] = {}
    """Each arm's name in the report. The data keep the keys."""
    published: dict[str, float] = {}
    """Published figures to show in the report, each under the name of the finding that it stands
    beside."""
    metrics: dict[str, MetricSource] = {}
    """Your own measures of each reply, by name: a `file.py:function`, or a probe such as `{vector:
    FILE}`."""
    audit: AuditConfig | None = None
    sweep: dict[str, list[Any]] = {}
    """Dotted keys, each with a list of values. Every combination is run."""

    def of_the_report(self, key: Literal["question", "outcomes", "arm_names"]) -> Any:
        """That setting, or its default if the study's `Config` has a field of the same name."""
        subclasses = takewhile(lambda parent: parent is not StudyConfig, type(self).__mro__)
        if any(key in inspect.get_annotations(subclass) for subclass in subclasses):
            return StudyConfig.model_fields[key].default
        return getattr(self, key)
