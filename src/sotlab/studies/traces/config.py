"""The settings of the study `traces`."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from sotlab.engines.config import Sampling
from sotlab.errors import suggest
from sotlab.judging.config import JudgeConfig
from sotlab.plan.config import StudyConfig
from sotlab.plan.speakers import Name, SpeakerConfig
from sotlab.runs.settings import ADDED, Role, Settings
from sotlab.tasks.benchmarks.formats import BenchmarkName
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig


class ImportConfig(Settings):
    path: Path
    """Any file that `sotlab classify` reads."""
    model: str | None = None
    """The name for all of its rows. By default a row's own `model`, or else the file's stem."""
    text_column: str | None = None
    """The field with the trace, where it is not a usual one."""
    model_column: str | None = None
    """The field with the model's name."""
    problem_column: str | None = None
    """The field that names the problem. By default a usual id, or else the question itself."""
    correct_column: str | None = None
    """A field that already says whether the answer is right."""
    grader: str | None = None
    """A task of `sotlab grade`, to score the rows with. A row with a blank answer has no score."""
    answer_column: str = "answer"
    """The field that the grader takes as `answer`."""
    opens_think: bool | None = None
    """Whether the prompt opened the think block. By default, if a trace closes one unopened."""

    @model_validator(mode="after")
    def _one_source_of_scores(self) -> Self:
        if self.grader and self.correct_column:
            raise ValueError("give grader or correct_column, not both")
        return self


class PairConfig(Settings):
    reasoning: str
    """A speaker's or an imported model's name."""
    instruct: str
    """Its control."""
    published: dict[str, float] = {}
    """Published differences: in prevalence under a label's name, in diversity under a trait's."""


class TracesConfig(StudyConfig):
    speakers: Annotated[dict[Name, SpeakerConfig], Role.FIXED] = {}
    """The models that answer `problems`, by name. One is loaded at a time."""
    sampling: Annotated[Sampling, Role.FIXED] = Sampling(top_p=0.95, max_tokens=4096)
    samples: int = Field(1, ge=1)
    """Replies from each speaker to each problem."""
    problems: dict[BenchmarkName, BenchmarkConfig] = {}
    """By benchmark: bbh, gpqa, math_hard, mmlu_pro, musr, ifeval, gsm8k or countdown."""
    imported: dict[Name, ImportConfig] = {}
    """Files of traces that exist already, under any names."""
    most_imported: int | None = Field(None, ge=1)
    """Keep a seeded sample of this many imported problems."""
    pairs: dict[Name, PairConfig] = {}
    """The comparisons, by name."""
    control: Annotated[str | None, ADDED] = None
    """In place of `pairs`: the model with which every other is compared, reasoning or not."""
    judges: dict[Name, JudgeConfig] = Field({"cues": JudgeConfig()}, min_length=1)
    """By name. Each gets a whole analysis, and they are compared with each other."""
    codebook: str = "default"
    """A built-in codebook, or a file."""
    browsed: int = Field(120, ge=1)
    """How many problems, drawn by seed, report.html itself holds. It loads the others from
    `report-traces/`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.speakers) != bool(self.problems) or not (self.speakers or self.imported):
            raise ValueError("give both speakers and problems, or imported, or all three")
        if bool(self.pairs) == bool(self.control):
            raise ValueError("give either pairs or control")
        for name, pair in self.pairs.items():
            if pair.reasoning == pair.instruct:
                raise ValueError(f"pairs.{name} compares {pair.reasoning} with itself")
        for place, (name, judge) in enumerate(self.judges.items()):
            earlier = list(self.judges)[:place]
            for voter in judge.voters:
                if voter not in earlier:
                    raise ValueError(
                        f"judges.{name}: {voter!r} is not an earlier judge. "
                        f"{suggest(voter, earlier)}"
                    )
        return self
