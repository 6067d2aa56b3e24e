"""The settings of the study `steering`."""

from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from sotlab.engines.calls import Prompt
from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.interventions.gates import SteeredTokens
from sotlab.engines.thinking import most_forced
from sotlab.features.config import OWN
from sotlab.features.doses import DoseUnit
from sotlab.judging.config import JudgeConfig, JudgeSampling
from sotlab.plan.features.config import FeatureStudyConfig
from sotlab.plan.features.gates import GateConfig
from sotlab.plan.problems import Organism, organism_model
from sotlab.plan.speakers import Name
from sotlab.runs.settings import ADDED, Role, Settings
from sotlab.studies.steering.recipes import DirectionConfig
from sotlab.tasks.benchmarks.formats import BenchmarkName
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig, most_problems
from sotlab.training.config import PretrainingConfig

Control = Literal["matched", "difference_of_means", "prompted", "forced", "ablation", "vote"]


def _not_zero(dose: float) -> float:
    if not dose:
        raise ValueError("leave out 0, which is always run")
    return dose


QUESTION = "{question}"
Dose = Annotated[float, AfterValidator(_not_zero)]


class SelectionConfig(Settings):
    problems: Annotated[int, Role.FIXED] = Field(12, ge=1)
    """The number of problems that are used to choose the direction, dose and gate. They are left
    out of the test."""
    features: int = Field(2, ge=1)
    """The number of best candidates from each SAE that are tried."""
    doses: tuple[Dose, ...] = Field((0.4, 0.6), min_length=1)
    """The doses that the search tries."""
    unit: DoseUnit = "residual"
    """The unit of `selection.doses`: `residual`, `max_activation`, `raw` or `norm`."""
    gates: Annotated[tuple[GateConfig, ...], ADDED] = ()
    """The gates that the search tries, in place of the one in `steering`."""
    sampled: Annotated[PositiveInt | None, ADDED] = None
    """Rank every setting by log-probabilities, and sample replies for only this many. By default
    all are sampled."""
    metric: Annotated[str | None, ADDED] = None
    """Choose the setting with the highest mean of this metric, which is `accuracy` or a name in
    `metrics`. By default the search counts the sound replies that contain the target, minus the
    degenerate ones."""
    most_degenerate: Annotated[float, Field(ge=0, le=1), ADDED] = 0.25
    """A setting with a larger share of degenerate replies cannot win by `selection.metric`, unless
    all have one. The report names any that is passed over. With 1, the metric alone decides."""
    recheck: Annotated[bool, ADDED] = False
    """Test the chosen setting on fresh samples against a random direction. Otherwise its own
    replies are compared with the unsteered ones, with a correction for the number of settings
    tried."""


class TrialConfig(GateConfig):
    tokens: Annotated[SteeredTokens, Role.FIXED] = "generated"
    """Which tokens are steered: `generated`, `all`, `prompt`, `reasoning` or `answer`."""
    doses: dict[DoseUnit, tuple[Dose, ...]] = {"residual": (-0.6, 0.3, 0.6)}
    """The doses to test, by unit, beside the one that the search chose. Each is run with the
    direction and with a random one."""
    multiples: Annotated[tuple[Dose, ...], ADDED] = ()
    """Further doses, as multiples of the chosen one. -1 is its opposite."""
    controls: tuple[Control, ...] = get_args(Control)
    """The controls to run beside the random directions. Those that add a vector do so at the chosen
    dose."""
    reseeded: Annotated[bool, ADDED] = True
    """Also run the unsteered model with another seed, which shows the sampling noise."""
    word: Annotated[str, Field(pattern=r"\S"), ADDED] = "Wait,"
    """The word that the controls `prompted` and `forced` make the model say."""
    other_gates: Annotated[dict[Name, GateConfig], ADDED] = {}
    """Further gates, by name. The direction and a random one are also run under each, at every
    dose."""
    thinking_budgets: Annotated[tuple[PositiveInt, ...], ADDED] = ()
    """Further thinking budgets. Under each, the unsteered model is run, and so are the direction
    and a random one at every dose."""
    matched_features: int = Field(8, ge=1)
    """The control `matched` takes turns among this many conversational features, and as many other
    features."""
    most_votes: int = Field(16, ge=2)
    """The maximum number of unsteered samples of a problem in the majority vote at equal tokens."""


class OrganismConfig(Settings):
    pretraining: PretrainingConfig = PretrainingConfig()
    """How the organism is pretrained."""
    held_out: int = Field(300, ge=1)
    """The number of puzzles on which the organism is tested. It has seen none of their sets of
    numbers."""


class RatingConfig(Settings):
    features: int = Field(2048, ge=1)
    """The maximum number of an SAE's features whose contexts the judge rates. Those that fire
    mostly at the start of a sentence take turns with the rest."""


class ExplainerConfig(Settings):
    model: ModelConfig
    """The model that explains features."""
    sampling: JudgeSampling = JudgeSampling()
    """How the explainer samples."""
    features: int = Field(16, ge=1)
    """The number of the chosen SAE's features to explain. Its candidates come first, then a seeded
    sample of the rest."""
    contexts: int = Field(8, ge=1)
    """The number of passages from which an explanation is made. It is scored on as many of the
    feature's passages, and as many of other features'."""


class SteeringStudyConfig(FeatureStudyConfig):
    sampling: Annotated[Sampling, Role.FIXED] = Sampling(max_tokens=80)
    """How replies are sampled."""
    problems: dict[BenchmarkName, BenchmarkConfig] = Field(
        {"countdown": BenchmarkConfig(count=44)}, min_length=1
    )
    """The problems, by benchmark."""
    organism: Annotated[OrganismConfig | None, ADDED] = None
    """Pretrain the organism, a tiny model with a planted effect, and use it in place of `model` and
    `problems`."""
    prompt: Annotated[str, ADDED] = QUESTION
    """The prompt, in which `{question}` stands for the problem."""
    system: Annotated[str, ADDED] = ""
    """A system prompt for every reply."""
    own_problems: Annotated[NonNegativeInt, Role.FIXED, ADDED] = 0
    """The number of problems that are set aside for the model to answer. Its replies serve as
    `corpus: own` or `spans: own`."""
    direction: Annotated[DirectionConfig | None, ADDED] = None
    """A steering vector, or a recipe for one, to use in place of an SAE's feature."""
    beside: Annotated[dict[Name, DirectionConfig], ADDED] = {}
    """Further directions, by name. They are tested at the chosen layer and gate, and at the same
    norms, so they take no `layers`."""
    reread: Annotated[bool, ADDED] = True
    """Read each reply again to get its perplexity and its features. With `false`, a reply counts as
    degenerate only if it is empty or loops."""
    selection: SelectionConfig = SelectionConfig()
    steering: TrialConfig = TrialConfig()
    """The gate, the doses and the controls of the test on the held-out problems."""
    judge: JudgeConfig = JudgeConfig()
    """The judge that labels the replies, and rates how conversational a feature's contexts are."""
    rating: RatingConfig = RatingConfig()
    explainer: ExplainerConfig | None = None
    """A model that explains features, and classes them as personality or expertise. Without it, no
    feature is explained."""
    published: dict[str, float] = {}
    """Published values, by the name of a finding."""

    @property
    def stored_organism(self) -> Organism | None:
        own = self.organism
        return Organism(own.pretraining, self.seed, self.checkpoints) if own else None

    @property
    def speaking_model(self) -> ModelConfig:
        organism = self.stored_organism
        return organism_model(organism.artefact.path) if organism else self.model

    def as_prompt(self, text: str) -> Prompt:
        """The organism takes raw text."""
        system = [{"role": "system", "content": self.system}] * bool(self.system)
        return text if self.organism else [*system, {"role": "user", "content": text}]

    @property
    def gates(self) -> tuple[GateConfig, ...]:
        """Those that the search tries."""
        return self.selection.gates or (self.steering,)

    @property
    def makes_its_means(self) -> bool:
        return bool(self.direction) and "difference_of_means" in self.steering.controls

    @property
    def has_vectors_beside(self) -> bool:
        return bool(self.beside) or self.makes_its_means

    @property
    def layers_in_view(self) -> tuple[int, ...]:
        """Those that may be chosen, as far as the settings name them."""
        of_sae = self.search.layers or (() if self.sae.layer is None else (self.sae.layer,))
        return self.direction.layers if self.direction else of_sae

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        selection, steering = self.selection, self.steering
        if self.judge.voters:
            raise ValueError("judge: this study takes one judge, not a vote")
        aside = selection.problems + self.own_problems
        if not self.organism and most_problems(self.problems) <= aside:
            raise ValueError("selection.problems and own_problems leave no problem to test on")
        if any(source.name == OWN for source in self.corpus) and not self.own_problems:
            raise ValueError("corpus: `own` needs own_problems")
        if QUESTION not in self.prompt:
            raise ValueError(f"prompt: it must hold {QUESTION}")
        if selection.metric not in (None, "accuracy", *self.metrics):
            raise ValueError(f"selection.metric: give {' or '.join(['accuracy', *self.metrics])}")
        if selection.gates and steering.name != GateConfig().name:
            raise ValueError("give selection.gates, or one gate in `steering`, and not both")
        if len({gate.name for gate in self.gates}) < len(self.gates):
            raise ValueError("selection.gates: one is given twice")
        if any(
            own + most_forced(self.sampling) >= self.sampling.max_tokens
            for own in steering.thinking_budgets
        ):
            raise ValueError("steering.thinking_budgets leaves no room in sampling.max_tokens")
        return self

    @model_validator(mode="after")
    def _all_applies(self) -> Self:
        if self.direction:
            searches = self.search.layers or self.search.sizes or self.search.feature is not None
            if searches or self.explainer or self.sae.is_loaded or self.sae.layer is not None:
                raise ValueError(
                    "`direction` takes the place of the SAE. Its layers go in direction.layers"
                )
            if "max_activation" in (self.selection.unit, *self.steering.doses):
                raise ValueError("a vector is no feature, so it has no unit max_activation")
        for name, recipe in self.beside.items():
            if recipe.layers or name in ("feature", "vector", "random", "unsteered"):
                raise ValueError(f"beside.{name}: it needs a name of its own, and takes no layers")
        if self.organism:
            has_own = any(name != "countdown" or own.source for name, own in self.problems.items())
            if has_own or self.system or self.model != type(self).model_fields["model"].default:
                raise ValueError("with `organism`, remove model, problems and system")
        return self
