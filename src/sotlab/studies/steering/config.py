"""The settings of the study `steering`."""

from typing import Annotated, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from sotlab import (
    ExplainerConfig,
    FeatureStudyConfig,
    GateConfig,
    ModelConfig,
    Name,
    Outcome,
    ProblemsConfig,
    RecipeConfig,
    Sampling,
)
from sotlab.engines.calls import Prompt
from sotlab.engines.interventions.gates import SteeredTokens
from sotlab.engines.thinking import most_forced
from sotlab.features.doses import DoseUnit
from sotlab.runs.settings import Role, Settings
from sotlab.tasks.benchmarks.formats import BenchmarkName
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig, most_problems
from sotlab.text.markers import SURPRISE_MARKERS
from sotlab.training.config import PretrainingConfig
from sotlab.training.stored_organism import Organism

OUTCOMES = {
    outcome.name or outcome.column: outcome
    for outcome in (
        Outcome("correct", "Accuracy", name="accuracy"),
        Outcome("marker", "Marker rate", rate="marker_density", name="marker_rate"),
        Outcome(
            "fluent_marker",
            "Marker rate, not degenerate",
            rate="marker_density",
            name="fluent_marker_rate",
        ),
        Outcome("marker_density", "Markers per 1,000 words", None),
        Outcome("degenerate", "Degenerate", name="degenerate_rate"),
        Outcome("tokens", "Tokens", None),
        Outcome("truncated", "Cut off", name="truncated_rate"),
        Outcome("repetition", "Repeated word triples"),
        Outcome("log_perplexity", "Log perplexity under the plain model", None),
    )
}
"""What the study measures in every reply, by the name of its findings."""
_OF_THE_TARGET = {"marker_rate", "fluent_marker_rate", "marker_density", "marker", "fluent_marker"}

Control = Literal["matched", "difference_of_means", "prompted", "forced", "ablation", "vote"]
_WAIT = "Wait,"


def _not_zero(dose: float) -> float:
    if not dose:
        raise ValueError("leave out 0, which is always run")
    return dose


Dose = Annotated[float, AfterValidator(_not_zero)]


class SelectionConfig(Settings):
    problems: Annotated[int, Role.FIXED] = Field(12, ge=1)
    """How many problems choose the direction, dose and gate. They are left out of the test."""
    features: int = Field(2, ge=1)
    """How many of each SAE's best candidates are tried."""
    doses: tuple[Dose, ...] = Field((0.4, 0.6), min_length=1)
    """The doses that the search tries."""
    unit: DoseUnit = "residual"
    """The unit of `selection.doses`: `residual`, `max_activation`, `raw` or `norm`."""
    gates: tuple[GateConfig, ...] = ()
    """The gates that the search tries, in place of the one in `steering`."""
    sampled: PositiveInt | None = None
    """Rank every setting by the log-probabilities of the target, and sample replies for only this
    many. By default all are sampled."""
    metric: str | None = None
    """Choose the setting with the highest mean of this metric, which is `accuracy` or a name in
    `metrics`. By default it is the first metric among `outcomes`. Without one the search counts the
    sound replies that contain the target, minus the degenerate ones."""
    most_degenerate: Annotated[float, Field(ge=0, le=1)] = 0.25
    """A setting with a larger share of degenerate replies cannot win by `selection.metric`, unless
    all have one. The report names any that is passed over. With 1, the metric alone decides."""
    recheck: bool = False
    """Test the chosen setting on fresh samples against a random direction. Otherwise its own
    replies are compared with the unsteered ones, corrected for the number of settings tried."""


class ArmsConfig(GateConfig):
    tokens: Annotated[SteeredTokens, Role.FIXED] = "generated"
    """Which tokens are steered: `generated`, `all`, `prompt`, `reasoning` or `answer`."""
    doses: dict[DoseUnit, tuple[Dose, ...]] = {"residual": (-0.6, 0.3, 0.6)}
    """The doses to test, by unit, beside the one that the search chose. Each is run with the
    direction and with a random one."""
    multiples: tuple[Dose, ...] = ()
    """Further doses, as multiples of the chosen one. -1 is its opposite."""
    controls: tuple[Control, ...] = get_args(Control)
    """The controls to run beside the random directions. Those that add a vector do so at the chosen
    dose. Those of the target are left out if your `outcomes` have nothing to do with it."""
    instruction: str = ""
    """Your own prompt, as a control: the unsteered model gets this text after each question."""
    reseeded: bool = True
    """Also run the unsteered model with another seed, to show sampling noise."""
    word: Annotated[str, Field(pattern=r"\S")] = _WAIT
    """The word that the controls `prompted` and `forced` make the model say."""
    other_gates: dict[Name, GateConfig] = {}
    """Further gates, by name. The direction and a random one are also run under each, at every
    dose."""
    thinking_budgets: tuple[PositiveInt, ...] = ()
    """Further thinking budgets. Under each, the unsteered model is run, and so are the direction
    and a random one at every dose."""
    matched_features: int = Field(8, ge=1)
    """The control `matched` takes turns among this many conversational features, and as many
    others."""
    most_votes: int = Field(16, ge=2)
    """The maximum number of unsteered samples of a problem in the majority vote at equal tokens."""

    @field_validator("doses", mode="before")
    @classmethod
    def _name_their_unit(cls, doses: object) -> object:
        if isinstance(doses, list | tuple):
            raise ValueError(
                "give them by unit, as in steering.doses={residual: [0.5, 1]}. Those that the "
                "search tries are selection.doses"
            )
        return doses


class CapabilityConfig(Settings):
    problems: ProblemsConfig
    """Problems of another kind, by benchmark. Each is asked as it stands, without `prompt`."""
    sampling: Annotated[Sampling | None, Role.FIXED] = None
    """How their replies are sampled. By default it is the study's `sampling`."""


class OrganismConfig(Settings):
    pretraining: PretrainingConfig = PretrainingConfig()
    """How the organism is pretrained."""
    held_out: int = Field(300, ge=1)
    """The number of test puzzles, whose sets of numbers it has never seen."""


class SteeringStudyConfig(FeatureStudyConfig):
    problems: dict[BenchmarkName, BenchmarkConfig] = Field(
        {"countdown": BenchmarkConfig(count=44)}, min_length=1
    )
    """The problems, by benchmark."""
    organism: OrganismConfig | None = None
    """In place of `model` and `problems`, pretrain the organism, a tiny model with a planted
    effect."""
    own_problems: Annotated[NonNegativeInt, Role.FIXED] = 0
    """The number of problems that are set aside for the model to answer. Its replies serve as
    `corpus: own` or `spans: own`."""
    beside: dict[Name, RecipeConfig] = {}
    """Further directions, by name. They are tested at the chosen layer and gate, and at the same
    norms, so they take no `layers`."""
    reread: bool = True
    """Read each reply again to get its perplexity and its features. With `false`, a reply counts as
    degenerate only if it is empty or loops."""
    selection: SelectionConfig = SelectionConfig()
    steering: ArmsConfig = ArmsConfig()
    """The gate, doses and controls of the held-out test."""
    capability: CapabilityConfig | None = None
    """Further problems that check what the chosen setting costs, against the unsteered model and a
    random direction."""
    explainer: ExplainerConfig | None = None
    """A model that explains features, and classes them as personality or expertise. Without it, no
    feature is explained."""

    @property
    def steered_organism(self) -> OrganismConfig | None:
        """The organism, if it takes the place of `model`."""
        return self.organism

    @property
    def speaking_model(self) -> ModelConfig:
        if organism := self.steered_organism:
            return Organism(organism.pretraining, self.seed, self.checkpoints).model
        return self.model

    def as_prompt(self, text: str) -> Prompt:
        """The text as a user's turn. The organism takes it raw."""
        return text if self.steered_organism else super().as_prompt(text)

    @property
    def gates(self) -> tuple[GateConfig, ...]:
        """The gates that the search tries."""
        return self.selection.gates or (self.steering,)

    @property
    def metric(self) -> str | None:
        """The metric by which a setting is chosen. None if it is chosen by the target."""
        if self.selection.metric or _OF_THE_TARGET.intersection(self.outcomes):
            return self.selection.metric
        return next((name for name in self.outcomes if name in self.metrics), None)

    @property
    def follows_paper(self) -> bool:
        """Whether the experiment leaves its outcomes to the study, which then has the paper's."""
        return not self.outcomes

    @property
    def concerns_target(self) -> bool:
        """Whether the search's target, by default a surprise marker, bears on the question."""
        if self.follows_paper or _OF_THE_TARGET.intersection(self.outcomes):
            return True
        is_found_by_it = self.direction is None or self.direction.is_toward_target
        return is_found_by_it or self.metric is None or self._names_a_target

    @property
    def controls(self) -> list[Control]:
        """The listed controls that apply. A word is a control only for a direction that says it."""
        left_out: set[Control] = set() if self.concerns_target else {"difference_of_means"}
        is_about_wait = self.concerns_target and "wait" in self.search.markers
        if not (self.follows_paper or is_about_wait or self.steering.word != _WAIT):
            left_out |= {"prompted", "forced"}
        return [control for control in self.steering.controls if control not in left_out]

    @property
    def _names_a_target(self) -> bool:
        return bool(self.search.label) or self.search.markers != SURPRISE_MARKERS

    @model_validator(mode="after")
    def _leaves_problems_to_test(self) -> Self:
        aside = self.selection.problems + self.own_problems
        if not self.steered_organism and most_problems(self.problems) <= aside:
            raise ValueError("selection.problems and own_problems leave no problem to test on")
        return self

    @model_validator(mode="after")
    def _can_choose(self) -> Self:
        selection = self.selection
        if selection.metric not in (None, "accuracy", *self.metrics):
            raise ValueError(f"selection.metric: give {' or '.join(['accuracy', *self.metrics])}")
        if selection.gates and self.steering.name != GateConfig().name:
            raise ValueError("give selection.gates, or one gate in `steering`, and not both")
        if len({gate.name for gate in self.gates}) < len(self.gates):
            raise ValueError("selection.gates: one is given twice")
        if selection.sampled and not self.concerns_target:
            raise ValueError(
                "selection.sampled ranks settings by the chance of search.markers, which are not "
                f"about {self.metric}. Name the words that you expect there, or remove it"
            )
        return self

    @model_validator(mode="after")
    def _all_applies(self) -> Self:
        budgets, forced = self.steering.thinking_budgets, most_forced(self.sampling)
        if any(budget + forced >= self.sampling.max_tokens for budget in budgets):
            raise ValueError("steering.thinking_budgets leaves no room in sampling.max_tokens")
        if self.direction and self.explainer:
            raise ValueError("`direction` takes the place of the SAE, so remove `explainer`")
        if self.direction and "max_activation" in (self.selection.unit, *self.steering.doses):
            raise ValueError("a vector is no feature, so it has no unit max_activation")
        for name, recipe in self.beside.items():
            if recipe.layers or name in ("feature", "vector", "random", "unsteered"):
                raise ValueError(f"beside.{name}: it needs a name of its own, and takes no layers")
        measured = {*OUTCOMES, *(outcome.column for outcome in OUTCOMES.values()), "garbled"}
        if taken := [name for name in self.metrics if name in measured]:
            raise ValueError(f"metrics.{taken[0]}: the study measures that. Give it another name")
        if self.steered_organism:
            has_model = self.model != type(self).model_fields["model"].default
            has_problems = any(
                name != "countdown" or benchmark.source for name, benchmark in self.problems.items()
            )
            if has_model or has_problems or self.system or self.capability:
                raise ValueError("with `organism`, remove model, problems, system and capability")
        return self
