"""The demo's settings."""

from typing import Annotated

from pydantic import Field, field_validator

from sotlab.engines.config import ModelConfig, Sampling
from sotlab.engines.interventions.gates import SteeredTokens
from sotlab.features.config import ScanConfig, SearchConfig
from sotlab.features.doses import DoseUnit
from sotlab.plan.features.config import FeatureStudyConfig
from sotlab.plan.features.gates import GateConfig, OnlyAt
from sotlab.runs.bundled import bundled
from sotlab.runs.config import merge, read_config, validate
from sotlab.runs.settings import ADDED, Role, Settings
from sotlab.studies.steering.config import SteeringStudyConfig
from sotlab.tasks.countdown import Puzzle, PuzzleConfig, generate
from sotlab.training.config import GrpoConfig, PretrainingConfig

_SELECTION_PUZZLES = 8
_IN_PROSE = (
    "Tell a friend the story of how you once tried to make {target} from the numbers {numbers}. "
    "Use short, lively sentences."
)
_JUDGE = {"instruments": ["conversational", "cognitive"]}


class DosesConfig(GateConfig):
    tokens: Annotated[SteeredTokens, Role.FIXED] = "generated"
    """Which tokens are steered: `generated`, `all`, `prompt`, `reasoning` or `answer`."""
    only_at: Annotated[OnlyAt, ADDED] = "sentence_ends"
    """Among those tokens, steer only at `sentence_ends`, at `paragraph_ends`, or at a list of
    words. `null` steers them all."""
    doses: tuple[float, ...] = Field((1,), min_length=1)
    """The doses to try. Each is tried with the feature and with a random direction."""
    unit: Annotated[DoseUnit, Role.FIXED] = "residual"
    """The unit of the doses: `residual`, `max_activation`, `raw` or `norm`."""
    prompt: Annotated[str | None, ADDED] = _IN_PROSE
    """The prompt under steering, with `{target}` and `{numbers}` in it. The default asks for prose,
    since a tiny model's bare sums have no sentence ends. `null` asks the puzzle itself, and scores
    the answer."""

    @field_validator("prompt")
    @classmethod
    def _names_its_puzzle(cls, prompt: str | None) -> str | None:
        if prompt is not None and not ("{target}" in prompt and "{numbers}" in prompt):
            raise ValueError("it needs {target} and {numbers}")
        return prompt

    @field_validator("doses")
    @classmethod
    def _distinct(cls, doses: tuple[float, ...]) -> tuple[float, ...]:
        if 0 in doses or len({f"{dose:g}" for dose in doses}) < len(doses):
            raise ValueError("give each dose once, and leave out 0, which is always run")
        return doses


class OrganismConfig(Settings):
    pretraining: PretrainingConfig = PretrainingConfig()
    """How the organism is pretrained."""
    grpo: GrpoConfig = GrpoConfig()
    held_out: int = Field(300, ge=1)
    """The number of held-out puzzles on which the organism is tested."""


class DemoConfig(FeatureStudyConfig):
    model: Annotated[ModelConfig, Role.FIXED] = ModelConfig.model_validate(
        {"name": "HuggingFaceTB/SmolLM2-135M-Instruct", "engine": {"batch_size": 24}}
    )
    """The model whose features are found and steered. Its small batch keeps the demo under 2 GB."""
    sampling: Annotated[Sampling, Role.FIXED] = Sampling(max_tokens=80)
    """How replies are sampled."""
    scan: ScanConfig = ScanConfig(tokens=6000)
    search: SearchConfig = SearchConfig(route="gradient", candidates=6, screen_tokens=384)
    puzzles: PuzzleConfig = PuzzleConfig()
    steering: DosesConfig = DosesConfig()
    """The gate, the doses and the prompt with which the feature is tested."""
    organism: OrganismConfig | None = OrganismConfig()
    """The organism is a tiny pretrained model that sotlab steers and then trains with RL. `null`
    leaves that half of the demo out."""

    def steering_puzzles(self) -> list[Puzzle]:
        """Those that choose the feature, and then those that test it."""
        both = generate(
            self.puzzles.model_copy(update={"count": 2 * self.puzzles.count}), self.seed
        )
        return both[::2][:_SELECTION_PUZZLES] + both[1::2]

    def for_steering(self) -> SteeringStudyConfig:
        """The study `steering` on the model, with its random control alone."""
        doses, unit = self.steering.doses, self.steering.unit
        selection = min(_SELECTION_PUZZLES, self.puzzles.count)
        gate = self.steering.model_dump(include=set(GateConfig.model_fields))
        shared = {name: getattr(self, name) for name in FeatureStudyConfig.model_fields}
        return SteeringStudyConfig.model_validate(
            shared
            | {"sampling": self.sampling, "rating": {"features": 64}, "judge": _JUDGE}
            | {"problems": {"countdown": {"count": selection + self.puzzles.count}}}
            | {"steering": gate | {"doses": {unit: doses}, "controls": [], "reseeded": False}}
            | {
                "selection": {
                    "problems": selection,
                    "features": self.search.candidates,
                    "sampled": 3,
                }
                | {"doses": [dose for dose in doses if dose > 0] or doses, "unit": unit}
            }
        )

    def for_the_organism(self) -> SteeringStudyConfig:
        """The study's calibration, likewise."""
        assert self.organism
        tree = read_config(bundled("experiments") / "steering" / "organism.yaml")
        own = self.model_dump(include={"seed", "smoke", "checkpoints"})
        own["organism"] = self.organism.model_dump(include={"pretraining", "held_out"})
        own["steering"] = {"multiples": [], "controls": [], "reseeded": False}
        own |= {"selection": {"recheck": False}, "search": {"layers": [3]}}
        del tree["steering"]["other_gates"]
        return validate(SteeringStudyConfig, merge(tree, own), "organism")
