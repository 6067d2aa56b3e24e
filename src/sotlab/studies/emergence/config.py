"""Settings of the emergence study."""

from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from sotlab import Hardware, InterventionConfig, Name, RlProbeConfig, SpeakerConfig, StudyConfig
from sotlab.engines.config import ModelConfig
from sotlab.features.config import SaeConfig
from sotlab.judging.config import JudgeConfig
from sotlab.runs.settings import Role, Settings
from sotlab.tasks.benchmarks.formats import BenchmarkName
from sotlab.tasks.benchmarks.sampling import ProblemSource
from sotlab.tasks.solver import MOST_NUMBERS, Difficulty
from sotlab.training.config import (
    EvaluationConfig,
    PretrainingConfig,
    Retention,
    RlConfig,
    SftConfig,
)
from sotlab.training.jobs import Tracker
from sotlab.training.stored_organism import ORGANISM

PrimedArm = Literal["dialogue", "monologue", "format", "matched"]
Arm = Literal["none", "shuffled"] | PrimedArm
_Sizes = Annotated[
    tuple[Annotated[int, Field(ge=2, le=MOST_NUMBERS)], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, int) else value),
]


class TaskConfig(ProblemSource):
    """The problems of RL. The training problems and the held-out ones come from one split."""

    name: BenchmarkName | Literal["organism"] = "countdown"
    """A benchmark's name, `own` for your own file, or `organism` to calibrate on a tiny pretrained
    model."""
    train: int = Field(32_000, ge=1)
    """The maximum number of training problems."""
    test: int = Field(1024, ge=1)
    """The number of held-out problems."""
    numbers: _Sizes = Field((3, 4), min_length=1)
    """How many numbers a generated Countdown puzzle has. Several sizes take turns."""
    largest: int = Field(100, ge=2, le=1000)
    """The largest number, and the largest target, in a generated Countdown puzzle."""
    difficulty: Literal["any"] | Difficulty = "any"
    """The difficulty of generated Countdown puzzles. `easy` needs only + and -, `medium` needs *,
    and `hard` needs /."""

    @property
    def is_generated_countdown(self) -> bool:
        return self.name == "countdown" and not self.source

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: object) -> object:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _all_applies(self) -> Self:
        generated = self.is_generated_countdown
        for key in ("numbers", "largest", "difficulty"):
            if not generated and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} is only for Countdown without a source")
        if self.grader and (generated or self.name == ORGANISM):
            raise ValueError("generated problems have their own grader")
        if self.name == ORGANISM and self.source:
            raise ValueError("the organism's task takes no source")
        if (generated or self.name == ORGANISM) and (self.split or self.revision):
            raise ValueError("generated problems have no split or revision")
        return self


class OrganismConfig(PretrainingConfig):
    """How the organism is pretrained."""

    tagged: bool = True
    """Whether it closes with an answer block and knows the dialogue form, as priming and the format
    reward need. With `false`, that of seed 0 is shipped, and needs no pretraining."""

    @property
    def pretraining(self) -> PretrainingConfig:
        return PretrainingConfig(**self.model_dump(exclude={"tagged"}))


class PrimingConfig(SftConfig):
    """Supervised fine-tuning before RL, and where its examples come from."""

    teacher: SpeakerConfig | None = None
    """The speaker who writes each form of example that `pairs` lacks. By default it samples at
    temperature 0.8, for up to 1,536 tokens."""
    pairs: tuple[Path, ...] = ()
    """Your own files of examples. A row holds a problem and a `dialogue`, `monologue` or
    `matched`."""
    task: TaskConfig | None = None
    """The teacher's problems, for priming out of domain. The default is RL's training problems."""
    problems: int = Field(2000, ge=1)
    """How many problems the teacher gets."""
    attempts: int = Field(3, ge=1)
    """The number of tries that the teacher gets at each form of a problem."""
    tolerance: float = Field(0.25, gt=0)
    """The fraction by which a matched monologue's word count may differ from its dialogue's."""
    keep: Literal["correct", "all"] = "correct"
    """`correct` keeps a problem only if all its forms are correct and well formed. `all` keeps it
    without those checks."""
    examples: int = Field(500, ge=1)
    """The maximum number of problems to train on."""
    validation: int = Field(100, ge=0)
    """The number of further problems on which the validation loss is reported. If there are too few
    problems, it takes at most a sixth of them."""
    merge_turns: tuple[Name, ...] = ()
    """The models whose dialogues are merged into one think block, as Kim et al. did for Llama."""


class FeatureConfig(Settings):
    """An SAE feature to follow through training."""

    model: Name
    """Which of `models` the SAE belongs to."""
    sae: SaeConfig
    """The SAE to load. Give a `release` with its `id`, or a `folder`."""
    index: NonNegativeInt
    """The index of the feature to follow, such as the one that the steering study found."""
    problems: int = Field(64, ge=1)
    """How many held-out traces each checkpoint reads."""

    @model_validator(mode="after")
    def _is_loaded(self) -> Self:
        if not self.sae.is_loaded:
            raise ValueError("sae needs a release or a folder")
        return self


class ImportedRun(Settings):
    """An RL run that was trained elsewhere."""

    rollouts: Path | None = None
    """The run's logged rollouts with their steps, as a file or as a folder that verl or TRL
    wrote. Tools' outputs are left out: the turns of other roles, tags such as `<tool_response>`,
    `<function_result>`, `<search_results>` and `<interpreter>`, an `output` block after a block of
    code, and `Observation:` after `Action:`. So are `<information>`, `<result>`, `<output>`,
    `<observation>`, `<obs>`, `<documents>`, `<response>` and `<stdout>`, straight after the end of
    a call such as `</tool_call>`, `</search>` or `</python>`."""
    checkpoints: dict[NonNegativeInt, ModelConfig] = {}
    """In place of `rollouts`, the run's models by step. Each answers the held-out problems of
    `task`."""
    text_column: str | None = None
    """The field with the rollout, if its name is unusual."""
    grader: str | None = None
    """A task of `sotlab grade` that scores the rollouts."""
    correct_column: str | None = None
    """In place of `grader`, the field that says whether a rollout is right. The default is
    `correct`, `acc` or the like."""
    reward_column: str | None = None
    """The field that holds the total reward. By default it is `reward` or `score`. Other logged
    rewards are reported under their names."""
    stretches: int = Field(8, ge=2)
    """Pool the steps into this many points on the curve."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.rollouts) == bool(self.checkpoints) or len(self.checkpoints) == 1:
            raise ValueError("give either rollouts, or two or more checkpoints")
        if self.grader and self.correct_column:
            raise ValueError("give grader or correct_column, not both")
        return self


class EmergenceConfig(StudyConfig):
    """The models, problems and arms of RL, or the runs that were trained elsewhere."""

    models: dict[Name, ModelConfig] = {}
    """The models to train, each under a short name. `hardware` chooses their engine. The task
    `organism` makes its own model."""
    task: TaskConfig = TaskConfig()
    """The problems to train and test on."""
    instruction: str = (
        "Show your working between <think> and </think>, "
        "then give the result alone between <answer> and </answer>."
    )
    """Text that is put after every question, in every arm. It is not given to the organism, or
    added to a row's own `prompt`."""
    organism: OrganismConfig = OrganismConfig()
    """The settings of the task `organism`."""
    arms: tuple[Arm, ...] = Field(("none",), min_length=1)
    """The arms to train. `none` is plain RL, and `shuffled` is RL with shuffled rewards.
    `dialogue`, `monologue`, `format` (no working) and `matched` (a monologue as long as the
    dialogue) are first primed by supervised fine-tuning."""
    interventions: dict[Name, InterventionConfig] = {}
    """Further arms, by name, that penalise or ban a behaviour or are steered in training. Each is
    compared with `none`."""
    probes: dict[Name, RlProbeConfig] = {}
    """Probes, by name, that read the policy's replies in every arm. Each can be a reward, or what
    an intervention penalises."""
    imported: dict[Name, ImportedRun] = {}
    """RL runs from elsewhere, by name, to analyse in place of `models`."""
    seeds: int = Field(3, ge=1)
    """The number of training runs in each arm. Raising it keeps the earlier runs."""
    rl: RlConfig = RlConfig()
    calls: Annotated[PositiveInt, Role.EXECUTION] = 1
    """The most calls in one episode of `rl.protocol`. Only a dry run's estimate uses it."""
    evaluation: EvaluationConfig = EvaluationConfig()
    priming: PrimingConfig = PrimingConfig()
    keep: Retention = Retention()
    hardware: Annotated[Hardware, Role.EXECUTION] = Hardware()
    trackers: Annotated[tuple[Tracker, ...], Role.EXECUTION] = ()
    """Also send the training metrics to these trackers: `tensorboard` and `wandb`."""
    judge: JudgeConfig = JudgeConfig(instruments=("conversational", "cognitive"))
    """The judge that labels the held-out traces."""
    codebook: str = "default"
    """The judge's labels: a built-in codebook or a file."""
    judged_problems: PositiveInt | None = None
    """Label only the traces of this many held-out problems."""
    threshold: float = Field(0.3, gt=0, le=1)
    """Compare arms by the steps that they need to reach this accuracy."""
    compare_at: tuple[PositiveInt, ...] = ()
    """Steps at which arms are compared, beside the last. Each needs a held-out test."""
    feature: FeatureConfig | None = None
    """An SAE feature to follow through the kept checkpoints."""

    @property
    def is_organism(self) -> bool:
        return self.task.name == ORGANISM

    @property
    def model_names(self) -> list[str]:
        return [ORGANISM] if self.is_organism else list(self.models)

    @property
    def primed_arms(self) -> list[str]:
        return [arm for arm in self.arms if arm in get_args(PrimedArm)]

    @property
    def tested_steps(self) -> list[int]:
        return [*range(0, self.rl.steps, self.evaluation.every), self.rl.steps]

    @model_validator(mode="after")
    def _names_fit(self) -> Self:
        if self.imported and (
            self.models or self.interventions or self.primed_arms or self.feature or self.probes
        ):
            raise ValueError(
                "imported runs are not trained: remove models, arms, feature and probes"
            )
        if not self.imported and self.is_organism == bool(self.models):
            raise ValueError("give either `models`, or `task: organism`, or `imported`")
        if self.audit and not self.imported:
            raise ValueError(
                "audit: intervals over seeds cannot be corrected. Give one run's traces as "
                "`imported` in another file, and audit that"
            )
        reward_only = {"none", "shuffled", *get_args(PrimedArm)}
        if self.interventions and (
            "none" not in self.arms or reward_only & set(self.interventions)
        ):
            raise ValueError("interventions need the arm `none`, and names that no arm has")
        for name, intervention in self.interventions.items():
            if not intervention.description:
                raise ValueError(f"interventions.{name}: give penalise, ban or steering")
        for name, model in self.models.items():
            if model.url or model.variant:
                raise ValueError(f"models.{name}: a server or a `variant` cannot be trained")
            if model.dtype != "auto":
                raise ValueError(f"models.{name}: training chooses the dtype. Remove it")
        if self.feature and (self.rl.protocol or self.rl.vectors):
            raise ValueError("feature is read in single turns of trained weights: use `probes`")
        named = list(self.priming.merge_turns)
        if self.feature:
            named.append(self.feature.model)
        for name in named:
            if name not in self.model_names:
                raise ValueError(
                    f"{name!r} is not one of the models: {', '.join(self.model_names)}"
                )
        if len(set(self.arms)) < len(self.arms):
            raise ValueError("arms: one is named twice")
        return self

    @model_validator(mode="after")
    def _priming_has_a_source(self) -> Self:
        priming = self.priming
        if self.is_organism and (priming.teacher or priming.pairs or priming.task):
            raise ValueError("the organism's pairs are generated: remove teacher, pairs and task")
        if self.is_organism and self.primed_arms and not self.organism.tagged:
            raise ValueError(f"the arm {self.primed_arms[0]} needs organism.tagged")
        if priming.task and (priming.pairs or priming.task.name == ORGANISM):
            raise ValueError("priming.task cannot be the organism's, or go with priming.pairs")
        if self.primed_arms and not (self.is_organism or priming.teacher or priming.pairs):
            raise ValueError(
                f"the arm {self.primed_arms[0]} needs priming.teacher or priming.pairs"
            )
        return self

    @model_validator(mode="after")
    def _steps_fit(self) -> Self:
        every = self.evaluation.every
        for step in self.compare_at:
            if step not in self.tested_steps:
                raise ValueError(
                    f"compare_at: step {step} is not tested (evaluation.every is {every})"
                )
        return self
