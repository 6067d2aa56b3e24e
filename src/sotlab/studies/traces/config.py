"""The settings of the study `traces`."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from sotlab import JudgeConfig, Name, Sampling, SpeakerConfig, StudyConfig
from sotlab.errors import suggest
from sotlab.runs.settings import Role, Settings
from sotlab.tasks.benchmarks.formats import BenchmarkName
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig


class ImportConfig(Settings):
    """A file of traces, and which of its fields hold what."""

    path: Path
    """A file that `sotlab classify` reads."""
    model: str | None = None
    """The model's name for all rows. The default is a row's `model`, or else the file's stem."""
    text_column: str | None = None
    """The field with the trace, if its name is unusual."""
    model_column: str | None = None
    """The field with the model's name."""
    problem_column: str | None = None
    """The field that identifies the problem. The default is an id such as `problem_id`, or else the
    question."""
    correct_column: str | None = None
    """The field that says whether the answer is right."""
    grader: str | None = None
    """A task of `sotlab grade` that scores the rows. A row with a blank `answer` gets no score."""
    answer_column: str = "answer"
    """The field with the right answer, for the grader."""
    opens_think: bool | None = None
    """Whether the prompt opened the think block. By default this is inferred from traces that close
    a block which they did not open."""

    @model_validator(mode="after")
    def _one_source_of_scores(self) -> Self:
        if self.grader and self.correct_column:
            raise ValueError("give grader or correct_column, not both")
        return self


class PairConfig(Settings):
    """Two models to compare."""

    arm: str
    """The speaker or imported model to test."""
    control: str
    """The model that is its control."""
    published: dict[str, float] = {}
    """Published differences to show beside the findings. Give a difference in prevalence under a
    label's name, and one in diversity under a trait's name."""

    @property
    def both(self) -> tuple[str, str]:
        """The arm, and then its control."""
        return self.arm, self.control

    @property
    def title(self) -> str:
        """The difference in words."""
        return f"{self.arm} minus {self.control}"


class TracesConfig(StudyConfig):
    """Traces to generate or import, the models to compare, and the judges."""

    speakers: Annotated[dict[Name, SpeakerConfig], Role.FIXED] = {}
    """The models that answer `problems`, by name, loaded one at a time."""
    sampling: Annotated[Sampling, Role.FIXED] = Sampling(top_p=0.95, max_tokens=4096)
    """How replies are sampled."""
    samples: int = Field(1, ge=1)
    """The number of replies from each speaker to each problem."""
    problems: dict[BenchmarkName, BenchmarkConfig] = {}
    """The problems, by benchmark, or `own` for your own file."""
    imported: dict[Name, ImportConfig] = {}
    """Your own files of traces, by name."""
    most_imported: int | None = Field(None, ge=1)
    """Keep only a seeded sample of this many imported problems."""
    pairs: dict[Name, PairConfig] = {}
    """The pairs of models to compare, by name."""
    control: str | None = None
    """In place of `pairs`, compare every other model with this one, whether it reasons or not."""
    judges: dict[Name, JudgeConfig] = Field({"cues": JudgeConfig()}, min_length=1)
    """The judges, by name. Each gets a whole analysis, and they are compared with each other."""
    codebook: str = "default"
    """The judges' labels: a built-in codebook or a file."""
    browsed: int = Field(120, ge=1)
    """How many problems, drawn by seed, have their traces in report.html itself. The others load
    from `report-traces/`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.speakers) != bool(self.problems) or not (self.speakers or self.imported):
            raise ValueError("give both speakers and problems, or imported, or all three")
        if bool(self.pairs) == bool(self.control):
            raise ValueError("give either pairs or control")
        for name, pair in self.pairs.items():
            if pair.arm == pair.control:
                raise ValueError(f"pairs.{name} compares {pair.arm} with itself")
        for place, (name, judge) in enumerate(self.judges.items()):
            earlier = list(self.judges)[:place]
            for voter in judge.voters:
                if voter not in earlier:
                    raise ValueError(
                        f"judges.{name}: {voter!r} is not an earlier judge. "
                        f"{suggest(voter, earlier)}"
                    )
        return self
