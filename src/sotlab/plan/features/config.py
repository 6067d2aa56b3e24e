"""The settings of a study that finds a feature."""

from itertools import product
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from sotlab.engines.calls import Prompt
from sotlab.engines.config import ModelConfig, Sampling
from sotlab.features.config import (
    SYNTHETIC,
    RatingConfig,
    SaeConfig,
    ScanConfig,
    SearchConfig,
    Sources,
)
from sotlab.judging.config import JudgeConfig, JudgeSampling
from sotlab.plan.config import StudyConfig
from sotlab.plan.features.recipes import RecipeConfig
from sotlab.runs.settings import Role, Settings
from sotlab.tasks.benchmarks.problem import Problem

_QUESTION = "{question}"


class ExplainerConfig(Settings):
    model: ModelConfig
    """The model that explains features."""
    sampling: JudgeSampling = JudgeSampling()
    """How the explainer samples."""
    features: int = Field(16, ge=1)
    """How many of the chosen SAE's features to explain: its candidates, then a seeded sample of the
    rest."""
    contexts: int = Field(8, ge=1)
    """The number of passages from which an explanation is made. It is scored on as many of the
    feature's passages, and as many of other features'."""


class FeatureStudyConfig(StudyConfig):
    """The settings that `Plan.find_feature` reads. A study's own `Config` adds to them."""

    model: Annotated[ModelConfig, Role.FIXED] = ModelConfig(
        name="HuggingFaceTB/SmolLM2-135M-Instruct"
    )
    """The model whose features are found and steered."""
    sampling: Annotated[Sampling, Role.FIXED] = Sampling(max_tokens=80)
    """How replies are sampled."""
    prompt: str = _QUESTION
    """The prompt, in which `{question}` stands for the problem."""
    system: str = ""
    """A system prompt for every reply."""
    codebook: str = "default"
    """The judge's labels: a built-in codebook or a file."""
    corpus: Sources = (SYNTHETIC,)
    """The text on which the SAE is trained and scanned: one source or a list, each a name or the
    keys below."""
    sae: SaeConfig = SaeConfig()
    """The sparse autoencoder (SAE) to train or load."""
    scan: ScanConfig = ScanConfig()
    search: SearchConfig = SearchConfig()
    direction: RecipeConfig | None = None
    """A steering vector, or its recipe, in place of an SAE's feature."""
    judge: JudgeConfig = JudgeConfig()
    """The judge that labels the replies, and rates how conversational a feature's contexts are."""
    rating: RatingConfig = RatingConfig()

    @property
    def speaking_model(self) -> ModelConfig:
        """The model that is searched and steered. A study that builds its model overrides this."""
        return self.model

    def prompt_text(self, problem: Problem) -> str:
        """What the model is asked about a problem."""
        return self.prompt.replace(_QUESTION, problem.question)

    def as_prompt(self, text: str) -> Prompt:
        """The text as a user's turn, after any system prompt."""
        turn = {"role": "user", "content": text}
        return [{"role": "system", "content": self.system}, turn] if self.system else [turn]

    def saes(self) -> dict[str, SaeConfig]:
        """Every SAE of the search, by a name that says how it differs from the others."""
        layers = [(f"layer{n}", {"layer": n}) for n in self.search.layers] or [("", {})]
        sizes = [(f"size{n}", {"features": n}) for n in self.search.sizes] or [("", {})]
        return {
            "-".join(filter(None, (at, of))) or "sae": self.sae.model_copy(update=layer | size)
            for (at, layer), (of, size) in product(layers, sizes)
        }

    def smoke_sizes(self) -> dict[str, Any]:
        """The settings that take the search through a smoke run. A study's `smoke` returns them."""
        small = {"tokens": 2048, "features": 64, "k": 4, "steps": 10}
        return {
            "sae": {} if self.sae.is_loaded else small | {"least_explained_variance": None},
            "scan": {"tokens": 4096, "contexts": 4, "shards": 1},
            "search": {
                "candidates": 2,
                "screen_tokens": 128,
                "sizes": [],
                "layers": self.search.layers[:1],
            },
            "rating": {"features": 16},
        }

    @model_validator(mode="after")
    def _prompt_names_the_problem(self) -> Self:
        if _QUESTION not in self.prompt:
            raise ValueError(f"prompt: it must hold {_QUESTION}")
        return self

    @model_validator(mode="after")
    def _searchable(self) -> Self:
        search = self.search
        if (search.layers or search.sizes) and (self.sae.is_loaded or search.feature is not None):
            raise ValueError("search.layers and search.sizes train new SAEs, to search them")
        if search.layers and self.sae.hook:
            raise ValueError("give search.layers or sae.hook, not both")
        if any(size < self.sae.k for size in search.sizes):
            raise ValueError("search.sizes must not be under sae.k")
        if self.model.name == self.model.url:
            raise ValueError(
                "the SAE needs the model's weights. Put its hub id or folder in model.name, and "
                "the URL in model.engine.url"
            )
        if self.judge.voters:
            raise ValueError("judge: this study takes one judge, not a vote")
        names_an_sae = self.sae.is_loaded or self.sae.layer is not None
        searches_saes = search.layers or search.sizes or search.feature is not None
        if self.direction and (names_an_sae or searches_saes):
            raise ValueError(
                "`direction` takes the place of the SAE. Its layers go in direction.layers"
            )
        return self
